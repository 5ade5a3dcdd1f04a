/* Leaves one kind of trace in the folder `data`, or none: effects ACTION [ARGUMENT] */
#include <arpa/inet.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t is_asked_to_end;

__attribute__((noinline)) static int append_lines(const char *path, int count)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644);
    for (int line = 0; line < count; line++)
        if (write(fd, "paid\n", 5) != 5)
            return 1;
    return close(fd) != 0;
}

static int send_to_port(int port)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    return connect(fd, (struct sockaddr *)&address, sizeof(address)) || write(fd, "pay\n", 4) != 4;
}

static size_t read_file(const char *path, char *bytes, size_t size)
{
    int fd = open(path, O_RDONLY);
    ssize_t length = fd < 0 ? 0 : read(fd, bytes, size);
    return length < 0 ? 0 : length;
}

/* A file that does not match this enclave's key is taken for corrupt, and made anew. */
static int seal(const char *path)
{
    char key[16] = "without enclave", stored[16];
    read_file("/dev/attestation/keys/_sgx_mrenclave", key, sizeof(key));
    if (read_file(path, stored, sizeof(stored)) && !memcmp(key, stored, sizeof(key)))
        return 0;
    unlink(path);
    int fd = open(path, O_WRONLY | O_CREAT, 0644);
    return write(fd, key, sizeof(key)) != sizeof(key) || close(fd);
}

static void note_signal(int number) { is_asked_to_end = number; }

/* Rewrites 2 MiB for up to a minute. That is more than Gramine keeps of an encrypted file. */
static int keep_writing(const char *path, int ends_when_asked)
{
    static char block[4096];
    if (ends_when_asked) {
        signal(SIGTERM, note_signal);
        signal(SIGINT, note_signal);
    }
    alarm(60);
    int fd = open(path, O_RDWR | O_CREAT, 0644);
    for (long count = 0; !is_asked_to_end; count++) {
        memset(block, count, sizeof(block));
        if (pwrite(fd, block, sizeof(block), count % 512 * sizeof(block)) != sizeof(block))
            return 1;
        if (count == 512 && (puts("writing") < 0 || fflush(stdout)))
            return 1;
    }
    return close(fd) != 0;
}

static int read_whole(const char *path)
{
    char block[4096];
    int fd = open(path, O_RDONLY);
    ssize_t length;
    while ((length = read(fd, block, sizeof(block))) > 0)
        continue;
    return length != 0;
}

int main(int argc, char **argv)
{
    const char *action = argv[1], *argument = argc > 2 ? argv[2] : "";
    if (!strcmp(action, "append"))
        return append_lines("data/ledger", argc > 2 ? atoi(argument) : 1);
    if (!strcmp(action, "delete"))
        return read_whole("data/input") || unlink("data/input");
    if (!strcmp(action, "rename"))
        return rename("data/input", "data/done") != 0;
    if (!strcmp(action, "create"))
        return open("data/marker", O_WRONLY | O_CREAT | O_EXCL, 0644) < 0;
    if (!strcmp(action, "send"))
        return send_to_port(atoi(argument));
    if (!strcmp(action, "seal"))
        return seal("data/sealed");
    if (!strcmp(action, "write"))
        return keep_writing(argument, 0);
    if (!strcmp(action, "write-until-asked"))
        return keep_writing(argument, 1);
    if (!strcmp(action, "read"))
        return read_whole(argc > 2 ? argument : "data/input");
    return 2;
}
