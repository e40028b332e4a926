/* Preloaded into a broker under test. faults.py steers it through the file that LANES_FAULTS names. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* In the order of faults.py. */
enum setting {
    SEED,
    FAIL_ALLOCATION_ONE_IN,
    SHORT_WRITE_ONE_IN,
    WRITE_ERRNO,
    READ_ERRNO,
    DISK_HANGS,
    FAILED_ALLOCATIONS,
    SHORT_WRITES,
    HUNG_CALLS
};

static atomic_int *settings;
static _Thread_local bool on_main_thread __attribute__((tls_model("initial-exec")));
static unsigned short seed[3];

#define REAL(name)                 \
    static __typeof__(name) *real; \
    if (!real)                     \
    real = dlsym(RTLD_NEXT, #name)

__attribute__((constructor)) static void attach(void)
{
    const char *path = getenv("LANES_FAULTS");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *mapped = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED)
        abort();
    close(file);
    settings = mapped;
    seed[1] = (unsigned short)settings[SEED];
    on_main_thread = true;
}

static bool strikes(enum setting one_in, enum setting counter)
{
    int odds = on_main_thread ? settings[one_in] : 0;
    bool struck = odds > 0 && nrand48(seed) % odds == 0;
    if (struck)
        settings[counter]++;
    return struck;
}

static bool allocation_fails(void)
{
    if (!strikes(FAIL_ALLOCATION_ONE_IN, FAILED_ALLOCATIONS))
        return false;
    errno = ENOMEM;
    return true;
}

void *malloc(size_t size)
{
    REAL(malloc);
    return allocation_fails() ? NULL : real(size);
}

void *calloc(size_t nmemb, size_t size)
{
    REAL(calloc);
    return allocation_fails() ? NULL : real(nmemb, size);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    REAL(sendmsg);
    if (message->msg_iovlen == 0 || !strikes(SHORT_WRITE_ONE_IN, SHORT_WRITES))
        return real(fd, message, flags);
    struct msghdr shorter = *message;
    shorter.msg_iovlen = 1 + (size_t)nrand48(seed) % message->msg_iovlen;
    struct iovec *last = &shorter.msg_iov[shorter.msg_iovlen - 1];
    size_t length = last->iov_len;
    last->iov_len = (size_t)nrand48(seed) % length;
    errno = EAGAIN;
    ssize_t written = shorter.msg_iovlen == 1 && last->iov_len == 0 ? -1 : real(fd, &shorter, flags);
    last->iov_len = length;
    return written;
}

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
    return sendmsg(fd, &(struct msghdr){.msg_iov = &(struct iovec){(void *)buf, n}, .msg_iovlen = n > 0}, flags);
}

int pthread_create(pthread_t *newthread, const pthread_attr_t *attr, void *(*start_routine)(void *), void *arg)
{
    REAL(pthread_create);
    return getenv("LANES_NO_THREADS") ? EAGAIN : real(newthread, attr, start_routine, arg);
}

/* Files under LANES_UNMAPPABLE are as on a FUSE mount with direct_io. */
void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    REAL(mmap);
    const char *folder = fd >= 0 && flags & MAP_SHARED ? getenv("LANES_UNMAPPABLE") : NULL;
    if (folder) {
        char link[32], path[PATH_MAX] = "";
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        if (readlink(link, path, sizeof path - 1) > 0 && strncmp(path, folder, strlen(folder)) == 0) {
            errno = ENODEV;
            return MAP_FAILED;
        }
    }
    return real(addr, len, prot, flags, fd, offset);
}

/* Only the spool's workers use these off the main thread. */
static bool disk_fails(enum setting error)
{
    if (on_main_thread || !settings)
        return false;
    settings[HUNG_CALLS] += settings[DISK_HANGS];
    while (settings[DISK_HANGS])
        usleep(1000);
    errno = settings[error];
    return errno != 0;
}

ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    REAL(pwrite);
    return disk_fails(WRITE_ERRNO) ? -1 : real(fd, buf, n, offset);
}

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    REAL(pread);
    return disk_fails(READ_ERRNO) ? -1 : real(fd, buf, nbytes, offset);
}
