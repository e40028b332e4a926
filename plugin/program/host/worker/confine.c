#include "program/host/worker/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "program/exchange.h"

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#elif defined(__ARMEL__)
#define ARCHITECTURE AUDIT_ARCH_ARM
#endif

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define REFUSE BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* The limits stop whatever a program can say. This is for a payload that exploits a fault in libjq, where the kernel
 * offers it. */
static void filter_system_calls(void)
{
#ifdef ARCHITECTURE
    struct sock_filter steps[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 1, 0),
        REFUSE,
        LOAD(nr),
        ALLOW(read),
        ALLOW(write),
        ALLOW(brk),
#ifdef SYS_mmap2
        ALLOW(mmap2),
        ALLOW(sigreturn),
        ALLOW(clock_gettime64),
#else
        ALLOW(mmap),
#endif
        ALLOW(mremap),
        ALLOW(munmap),
        ALLOW(futex),
        ALLOW(getrandom),
        ALLOW(clock_gettime),
        ALLOW(gettimeofday),
        ALLOW(rt_sigprocmask),
        ALLOW(rt_sigreturn),
        ALLOW(exit_group),
        REFUSE,
    };
    struct sock_fprog filter = {sizeof(steps) / sizeof(*steps), steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter);
#endif
}

/* If memory runs out, the kernel is to take this process and not the broker. */
static void volunteer(void)
{
    int file = open("/proc/self/oom_score_adj", O_WRONLY);
    if (file >= 0 && write(file, "1000", 4) >= 0)
        close(file);
}

static bool limit(int resource, rlim_t value)
{
    struct rlimit now;
    if (getrlimit(resource, &now) == 0 && now.rlim_max < value)
        value = now.rlim_max;
    return setrlimit(resource, &(struct rlimit){value, value}) == 0;
}

bool confine(void)
{
    closefrom(STDIN_FILENO + 1);
    volunteer();
    *environ = NULL;
    bool limited = limit(RLIMIT_AS, (rlim_t)TRANSFORM_MEMORY_MB << 20) && limit(RLIMIT_CORE, 0) &&
                   limit(RLIMIT_NOFILE, 0) && limit(RLIMIT_FSIZE, 0) && limit(RLIMIT_NPROC, 0);
    filter_system_calls();
    return limited;
}
