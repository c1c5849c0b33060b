/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* cowshm run: start a program under the preload, and keep its region until it ends. */
#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../../lib/preload/tally.h"
#include "command.h"

/* As those of env(1). */
#define STATUS_NOT_STARTED 125
#define STATUS_NOT_RUNNABLE 126
#define STATUS_NOT_FOUND 127

#define PLAIN_LIBRARY "libcowshm-preload.so"
#define MERGING_LIBRARY "libcowshm-merge.so"

/* A member that is stopped must not keep the program from starting, or from getting its signals. */
#define TIMEOUT_MS 1000
/* As long as a region keeps free memory warm while it is in use. */
#define IDLE_SECONDS 10

static void set_variable(const char *name, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

static void set_variable(const char *name, const char *format, ...)
{
	va_list args;
	char *value;

	va_start(args, format);
	if (vasprintf(&value, format, args) < 0 || setenv(name, value, 1))
		value = NULL;
	va_end(args);
	free(or_die(value));
}

/* LD_PRELOAD splits at spaces and LD_LIBRARY_PATH does not: move the folder of @path to that. */
static void leave_to_search(char *path)
{
	const char *folders = getenv("LD_LIBRARY_PATH");
	char *name = strrchr(path, '/');

	*name++ = '\0';
	if (folders && *folders)
		set_variable("LD_LIBRARY_PATH", "%s:%s", path, folders);
	else
		set_variable("LD_LIBRARY_PATH", "%s", path);
	memmove(path, name, strlen(name) + 1);
}

/* LD_PRELOAD without the libraries of an outer run, each entry with a colon before it. */
static char *other_preloads(void)
{
	const char *list = getenv("LD_PRELOAD");
	char *others = formatted("%s", ""), *copy = formatted("%s", list ? list : ""), *rest = copy;

	for (char *entry; (entry = strsep(&rest, ": "));) {
		const char *name = strrchr(entry, '/') ? strrchr(entry, '/') + 1 : entry;
		char *before = others;

		if (!*entry || !strcmp(name, PLAIN_LIBRARY) || !strcmp(name, MERGING_LIBRARY))
			continue;
		others = formatted("%s:%s", before, entry);
		free(before);
	}
	free(copy);
	return others;
}

/* The one beside the libcowshm that this tool has loaded, be that built or installed. */
static int add_preload(bool merging)
{
	char library[PATH_MAX], path[PATH_MAX + 32], *others;
	Dl_info info;

	if (!dladdr(cow_version(), &info) || !realpath(info.dli_fname, library))
		return complain("cannot tell where libcowshm is, and so where the preload is");
	snprintf(path, sizeof(path), "%s/%s", dirname(library),
		 merging ? MERGING_LIBRARY : PLAIN_LIBRARY);
	if (access(path, R_OK))
		return complain("%s: %s", path, strerror(errno));
	if (strchr(path, ':') || (strchr(path, ' ') && strchr(path, ';')))
		return complain("%s: the dynamic linker would cut this path in two", path);
	if (strchr(path, ' '))
		leave_to_search(path);
	others = other_preloads();
	set_variable("LD_PRELOAD", "%s%s", path, others);
	free(others);
	return STATUS_OK;
}

static const struct cw_tally *share_tally(void)
{
	int fd = memfd_create(CW_TALLY_NAME, MFD_CLOEXEC);
	void *tally;

	if (fd < 0 || ftruncate(fd, sizeof(struct cw_tally)))
		return NULL;
	tally = mmap(NULL, sizeof(struct cw_tally), PROT_READ, MAP_SHARED, fd, 0);
	set_variable(CW_TALLY_VARIABLE, "/proc/%d/fd/%d", getpid(), fd);
	return tally == MAP_FAILED ? NULL : tally;
}

/* The child starts with the signals as this process found them, and does not outlive it. */
static pid_t start(char **args)
{
	struct sigaction plain = { .sa_handler = SIG_DFL }, inherited;
	pid_t parent = getpid(), child;
	sigset_t all, mask;
	int error;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &mask);
	sigaction(SIGCHLD, &plain, &inherited);
	child = fork();
	if (child)
		return child;
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
		_exit(STATUS_NOT_STARTED);
	sigaction(SIGCHLD, &inherited, NULL);
	sigprocmask(SIG_SETMASK, &mask, NULL);
	execvp(*args, args);
	error = errno;
	complain("%s: %s", *args, strerror(error));
	_exit(error == ENOENT ? STATUS_NOT_FOUND : STATUS_NOT_RUNNABLE);
}

/* Let a blocked signal do to this process what it does. */
static void raise_now(int number)
{
	sigset_t one;

	sigemptyset(&one);
	sigaddset(&one, number);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &one, NULL);
	sigprocmask(SIG_BLOCK, &one, NULL);
}

static void pass_on(const siginfo_t *info, pid_t child)
{
	int number = info->si_signo;
	bool stops = number == SIGTSTP || number == SIGTTIN || number == SIGTTOU;
	/* A terminal has sent these to the program as well. */
	bool typed = info->si_code == SI_KERNEL &&
		     (stops || number == SIGINT || number == SIGQUIT || number == SIGWINCH);

	if (info->si_code == SI_QUEUE)
		sigqueue(child, number, info->si_value);
	else if (!typed && (info->si_code > 0 || info->si_pid != child))
		kill(child, number);
	if (stops)
		raise_now(number);
}

/* The program's processes may end, or go idle, with nobody else to give their memory back. */
static void trim_if_idle(cow_region *region)
{
	static uint64_t last_warm;
	static double since;
	uint64_t warm = region_figure(region, COW_STAT_WARM);

	if (warm != last_warm || !warm)
		since = seconds_now();
	else if (seconds_now() - since >= IDLE_SECONDS)
		cow_region_trim(region);
	last_warm = warm;
}

/* Gives the status of waitpid(). */
static int supervise(pid_t child, cow_region *region)
{
	const struct timespec second = { 1, 0 };
	siginfo_t info;
	sigset_t all;
	int status;

	/* Whoever is at the other end of a pipe must see when the program closes it. */
	if (!freopen("/dev/null", "r", stdin) || !freopen("/dev/null", "w", stdout))
		complain("/dev/null: %s", strerror(errno));
	sigfillset(&all);
	while (waitpid(child, &status, WNOHANG) != child) {
		int number = sigtimedwait(&all, &info, &second);

		if (number < 0 && region)
			trim_if_idle(region);
		else if (number > 0 && number != SIGCHLD)
			pass_on(&info, child);
	}
	return status;
}

static int end_like(int status)
{
	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	/* A core of this process would replace the program's. */
	prctl(PR_SET_DUMPABLE, 0);
	signal(WTERMSIG(status), SIG_DFL);
	raise_now(WTERMSIG(status));
	return 128 + WTERMSIG(status);
}

static int launch(char **args, cow_region *region, bool reporting, bool merging)
{
	const struct cw_tally *tally = reporting ? share_tally() : NULL;
	pid_t child = reporting && !tally ? -1 : start(args);
	int status;

	if (child < 0) {
		complain("cannot start %s: %s", *args, strerror(errno));
		cow_region_close(region);
		return STATUS_NOT_STARTED;
	}
	status = supervise(child, region);
	if (tally)
		cw_tally_print(tally, merging, STDERR_FILENO);
	if (region && region_figure(region, COW_STAT_MEMBERS) == 1)
		cow_region_trim(region);
	cow_region_close(region);
	return end_like(status);
}

static int run(int argc, char **argv)
{
	const char *name = getenv("COWSHM_REGION");
	cow_region *region = NULL;
	bool reporting = false, merging = false;
	char **args;

	if (name && !*name)
		name = NULL;
	for (int option; (option = next_option(argc, argv)) != -1;) {
		if (option == 'r')
			name = optarg;
		else if (option == 'p')
			reporting = true;
		else if (option == 'g')
			merging = true;
		else if (parse_size("--min-size", optarg) < CW_MIN_SIZE_LEAST)
			usage_error("--min-size: \"%s\" is under 64 KiB", optarg);
		else
			set_variable("COWSHM_MIN_SIZE", "%" PRIu64,
				     parse_size("--min-size", optarg));
	}
	args = operands(argc, argv, 1, INT_MAX);
	cow_set_timeout(TIMEOUT_MS);
	if (add_preload(merging))
		return STATUS_NOT_STARTED;
	if (name && status_of(cow_region_open(name, 0, merging ? COW_SERVE : 0, &region)))
		return STATUS_NOT_STARTED;
	if (!name && merging &&
	    cow_region_open(CW_MERGE_REGION, 0, COW_SERVE, &region) == -EHOSTUNREACH)
		complain("%s; %s merges only within this run", cow_last_error(), *args);
	if (!region && open_scratch_region("run", &region))
		complain("%s; running %s without a region", cow_last_error(), *args);
	if (region) {
		set_variable("COWSHM_REGION", "%s", cow_region_name(region));
		/* With this, Python imports cowshm, which cannot do without a region. */
		set_variable("COWSHM_RUN", "1");
	}
	if (merging)
		set_variable("COWSHM_MERGE", "1");
	else
		unsetenv("COWSHM_MERGE");
	return launch(args, region, reporting, merging);
}

const struct command run_command = {
	.name = "run",
	.usage =
		"[--merge] [--region REGION] [--min-size SIZE] [--report] [--] PROGRAM [ARGUMENTS]",
	.summary = "Run a program with its large allocations in a region",
	.help = "  --merge          keep one copy of what several processes load\n"
		"  --region REGION  the region to use; else $COWSHM_REGION, else one for this "
		"run,\n"
		"                   or with --merge the one named merge\n"
		"  --min-size SIZE  divert from this size on; 2M, 288K with --merge, at least 64K\n"
		"  --report         at the end, print what was diverted, reused, shared and "
		"merged\n\n"
		"Signals are passed on to PROGRAM, and the exit status is PROGRAM's: or 125 if "
		"the\n"
		"region or the preload is not to be had, 126 if PROGRAM cannot be run, 127 if it "
		"is\n"
		"not found. See libcowshm-preload(8) for the limits.\n\n"
		"Examples:\n"
		"  cowshm run --merge uvicorn app:api --workers 4\n"
		"  cowshm run python train.py\n"
		"  cowshm run --min-size 8M --report -- xz -T2 big.tar\n",
	.short_options = "+",
	.options = (const struct option[]){ { "merge", no_argument, NULL, 'g' },
					    { "region", required_argument, NULL, 'r' },
					    { "min-size", required_argument, NULL, 'm' },
					    { "report", no_argument, NULL, 'p' },
					    HELP_OPTION,
					    { 0 } },
	.run = run,
};
