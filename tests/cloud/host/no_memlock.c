/*
 * Preloaded into libvirtd, so that it leaves QEMU's limit of locked memory as it is.
 *
 * libvirt raises that limit for any host device, because VFIO pins a guest's memory, and gives up
 * where it may not, as in a container. The cloud's emulated vGPUs pin nothing.
 */

#define _GNU_SOURCE
#include <stddef.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

int prlimit64(pid_t pid, enum __rlimit_resource resource, const struct rlimit64 *wanted,
	      struct rlimit64 *old)
{
	return syscall(SYS_prlimit64, pid, resource, resource == RLIMIT_MEMLOCK ? NULL : wanted, old);
}

int prlimit(pid_t pid, enum __rlimit_resource resource, const struct rlimit *wanted,
	    struct rlimit *old)
{
	return prlimit64(pid, resource, (const struct rlimit64 *)wanted, (struct rlimit64 *)old);
}
