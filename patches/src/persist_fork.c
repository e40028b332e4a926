/* Copyright (c) 2026 The Mosquitto Lanes authors
 * SPDX-License-Identifier: EPL-2.0 OR BSD-3-Clause */

/* Saves the database in a child process, so that the loop does not wait for the disk. */

#include "config.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "mosquitto_broker_internal.h"

#ifdef WITH_PERSISTENCE
/* Who ties saves to changes wants each done before the next change, as a small one can be. */
#define SMALL_STORE_BYTES (1024*1024)
#define SMALL_SAVE_MS 50

static pid_t child;
static bool due;


/* A child outlives a broker that is killed. The next broker waits for its lock. */
static int lock_folder(int operation)
{
	int fd = open(db.config->persistence_location ? db.config->persistence_location : ".", O_RDONLY | O_CLOEXEC);

	flock(fd, operation);
	return fd;
}


int persist__restore_after_child(void)
{
	close(lock_folder(LOCK_EX));
	return persist__restore();
}


/* It must keep no socket open, or the broker could not close one. */
static void run_child(int lock, int ready, int kept)
{
	FILE *score = fopen("/proc/self/oom_score_adj", "w");

	if(score){
		fputs("1000", score);
		fclose(score);
	}
	db.config->log_type = 0;
	dup2(lock, STDIN_FILENO);
	dup2(ready, STDOUT_FILENO);
	for(int fd=STDERR_FILENO+1; fd<kept; fd++){
		close(fd);
	}
	closefrom(kept > STDERR_FILENO ? kept + 1 : STDERR_FILENO + 1);
	close(STDOUT_FILENO);
	_exit(persist__write(false) ? (errno ? errno : EIO) : 0);
}


static void reap(int options)
{
	int status = 0;

	if(child > 0 && waitpid(child, &status, options) != 0){
		child = 0;
		db.parking->saving(db.scheduler_userdata, MOSQ_SAVE_ENDED);
		if(status && !db.shutdown){
			log__printf(NULL, MOSQ_LOG_ERR, "Error saving in-memory database to %s: %s.", db.config->persistence_filepath,
					WIFEXITED(status) ? strerror(WEXITSTATUS(status)) : strsignal(WTERMSIG(status)));
		}
	}
}


/* Return whether the caller is spared the writing. */
bool persist__in_background(bool shutdown)
{
	int ready[2], lock, kept;

	if(db.parking && shutdown){
		if(child > 0){
			kill(child, SIGKILL);
		}
		reap(0);
		db.parking->saving(db.scheduler_userdata, MOSQ_SAVE_LAST);
	}
	due = child > 0;
	if(!db.parking || shutdown || due){
		return due;
	}
	kept = db.parking->saving(db.scheduler_userdata, MOSQ_SAVE_FORKING);
	lock = lock_folder(LOCK_SH | LOCK_NB);
	if(pipe(ready) == 0){
		if((child = fork()) == 0){
			run_child(lock, ready[1], kept);
		}
		close(ready[1]);
		while(read(ready[0], &kept, 1) < 0 && errno == EINTR){
		}
		close(ready[0]);
	}
	close(lock);
	if(child <= 0){
		db.parking->saving(db.scheduler_userdata, MOSQ_SAVE_ENDED);
		return false;
	}
	for(int ms=0; child > 0 && ms < SMALL_SAVE_MS && db.config->autosave_on_changes && db.msg_store_bytes < SMALL_STORE_BYTES; ms++){
		usleep(1000);
		reap(WNOHANG);
	}
	return true;
}
#endif


void persist__check(void)
{
#ifdef WITH_PERSISTENCE
	reap(WNOHANG);
	if(due && child <= 0){
		persist__backup(false);
	}
	loop__update_next_event(child > 0 ? 100 : 0);
#endif
}
