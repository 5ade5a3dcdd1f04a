# memcached's throughput and latency against the number of clients.
ifdef SMALL
MEMCACHED_CLIENTS ?= 1,8,200
MEMCACHED_REQUESTS ?= 4000
else
MEMCACHED_CLIENTS ?= 1,2,4,8,16,32,64,128,200
MEMCACHED_REQUESTS ?= 200000
endif

study-memcached: memcached memcached/clients
	cd memcached && $(SWEEP) -L clients $(MEMCACHED_CLIENTS) --port 11311 \
		--load './clients 11311 {clients} $(MEMCACHED_REQUESTS)' \
		--native 'memcached -u nobody -l 127.0.0.1 -p 11311 -t 4 -c 256' -- gramine-sgx memcached
