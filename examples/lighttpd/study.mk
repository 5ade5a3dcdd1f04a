# lighttpd's throughput and latency against the number of clients, after Wang and Zhou.
ifdef SMALL
LIGHTTPD_CLIENTS ?= 1,8,300
LIGHTTPD_REQUESTS ?= 1500
else
LIGHTTPD_CLIENTS ?= 1,2,4,8,16,32,64,100,200,300
LIGHTTPD_REQUESTS ?= 50000
endif

study-lighttpd: lighttpd
	cd lighttpd && $(SWEEP) -L clients $(LIGHTTPD_CLIENTS) --port 18080 \
		--load 'ab -q -k -n $(LIGHTTPD_REQUESTS) -c {clients} http://127.0.0.1:18080/page.txt' \
		--native '/usr/sbin/lighttpd -D -f lighttpd.conf' -- gramine-sgx lighttpd
