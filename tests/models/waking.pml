/*
 * No job stays ready beside a sleeping waiter.
 *
 * It stands for wakeup/waiters.c, send_wakeups(), the loop in queue/wait.c, and
 * walk_line() and peek() in queue/claim.c.  A producer adds one job or two, and
 * may then claim, cancel or rewrite one.  Each of two waiters is a claim that
 * waits or a CALL wait, and may be cancelled or time out.  Each transaction
 * commits, rolls back or is prepared.  A rollback to a savepoint takes the same
 * steps as a rollback.
 *
 * Left out: how long LATER is, and so the wake-ups after COMMIT PREPARED, which
 * only bring that look forward.  Also limits, tenants, LISTEN, waiters on
 * several queues, waiters of last resort, and a full table of waiters.
 */
#define TABLES 1
#define ROWS 3
#include "rows.h"

#define LINE 0
#define WAITERS 2

#define AT_ONCE 0
#define LATER 1
#define NEVER 2

/* The chain is in order of listing.  Its lock makes each access one step. */
byte chain[WAITERS], listed, arrived;
byte due[WAITERS];
bool latch[WAITERS];

byte asleep; /* a bit for each waiter that sleeps */
byte busy = WAITERS + 1; /* the processes that neither sleep nor have ended */

inline wake_by(when) {
	yield();
	d_step {
		for (i : 0 .. listed - 1) {
			if
			:: due[chain[i]] > when -> due[chain[i]] = when; woken = chain[i] + 1; break
			:: due[chain[i]] == LATER && when == LATER -> break
			:: else
			fi
		}
		skip
	}
	if :: woken -> yield(); latch[woken - 1] = true; woken = 0 :: else fi
}

/* The end of a transaction that has written, with its callback: send_wakeups(). */
inline finish(gains_work) {
	if
	:: end_transaction(true);
#ifndef WITHOUT_WAKE_AT_COMMIT
		if :: gains_work -> wake_by(AT_ONCE) :: else fi
#endif
	:: end_transaction(false);
#ifndef WITHOUT_WAKE_AT_ABORT
		wake_by(AT_ONCE)
#endif
	:: skip;
#ifndef WITHOUT_WAKE_AT_PREPARE
		wake_by(AT_ONCE);
#endif
		if :: end_transaction(true) :: end_transaction(false) fi
	fi
}

#ifdef WITHOUT_DOUBT
#define IN_DOUBT NEVER
#else
#define IN_DOUBT LATER
#endif

/* walk_line() for one job, or look_to_report(). */
inline look() {
	again = NEVER;
	scan_begin(scan, LINE);
	do
	:: scan_next(scan, LINE);
		if
		:: scan.verdict == NONE -> break
		:: scan.verdict == LIVE && done -> again = AT_ONCE; break
		:: scan.verdict == LIVE && !done ->
			try_delete(LINE, AT(scan), done);
			has_claimed = done;
			if :: !done -> again = IN_DOUBT :: else fi
		:: scan.verdict == LIVE && !done -> done = true; again = LATER /* look_to_report() */
		:: else -> again = (again == NEVER -> IN_DOUBT : again)
		fi;
#ifdef WITHOUT_LOOKING_FURTHER
		if :: done -> break :: else fi
#endif
	od;
	scan_end(scan)
}

inline waiter_remove() {
	yield();
	d_step {
		j = 0;
		for (i : 0 .. listed - 1) { if :: chain[i] != w -> chain[j] = chain[i]; j++ :: else fi }
		listed--; chain[listed] = 0
	}
	again = due[w]; due[w] = 0;
#ifndef WITHOUT_OWED_LOOK
	if :: looking -> again = AT_ONCE :: else fi;
#endif
	looking = false;
#ifndef WITHOUT_PASSING_ON
	if :: again != NEVER -> wake_by(again) :: else fi;
#endif
	again = 0
}

/* A claim's first look, before it is listed, is like the producer's claim below. */
proctype waiter(byte w) {
	Scan scan;
	byte again, woken;
	bool has_claimed, looking, done;

	atomic {
		arrived == w; arrived++; /* they are alike, so they may as well come in order */
		chain[listed] = w; listed++; /* waiter_add() */
		do
		:: yield();
			if
			:: break /* its time is up, or it is cancelled */
			:: due[w] != NEVER ->
#ifndef WITHOUT_CLEAR_BEFORE_LOOK
				yield(); due[w] = NEVER; /* waiter_begin_look() */
#endif
				looking = true;
				if :: break :: look() fi;
				yield(); /* waiter_end_look() */
#ifdef WITHOUT_CLEAR_BEFORE_LOOK
				due[w] = NEVER;
#endif
				looking = false; due[w] = (again < due[w] -> again : due[w]); again = 0;
				if :: done -> break :: else fi
			:: due[w] == NEVER ->
				asleep = asleep | (1 << w); busy--;
				yield();
				asleep = asleep & ~(1 << w); busy++;
				if :: latch[w] -> latch[w] = false :: else -> break fi /* it is woken, or it leaves */
			fi
		od;
		waiter_remove();
		done = false;
		if :: has_claimed -> has_claimed = false; finish(false) :: else fi;
		busy--
	}
}

proctype producer() {
	byte woken, taken;

	atomic {
		insert(LINE, 1);
		if :: insert(LINE, 1) :: skip fi;
		finish(true);
		if :: delete_any(LINE, taken) :: skip fi;
		if
		:: taken -> taken = 0; finish(false) /* a cancel, or a claim that does not wait */
		:: taken -> taken = 0; insert(LINE, 1); finish(true) /* a reschedule */
		:: else
		fi;
		busy--
	}
}

init {
	bool job_beside_sleeper;

	atomic { run producer(); run waiter(0); run waiter(1) }
end:
	do
	:: d_step {
			busy == 0 && asleep != 0 ->
			count_committed(LINE, 1, 1);
			job_beside_sleeper = counted > 0;
			for (i : 0 .. WAITERS - 1) { if :: latch[i] && (asleep & (1 << i)) -> job_beside_sleeper = false :: else fi }
			assert(!job_beside_sleeper)
		}
	od
}
