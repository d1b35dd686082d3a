/*
 * pending_wakeups.c
 *	  Whom this transaction must wake when it ends.
 *
 * The callbacks run once others can see the outcome.  A needless wake-up is
 * harmless, so there is one flat list, whatever the savepoints.  They must
 * neither fail nor allocate.
 */
#include "postgres.h"

#include "access/xact.h"
#include "lib/ilist.h"
#include "wakeup/pending_wakeups.h"
#include "wakeup/waiters.h"
#include "utils/hsearch.h"

/* Past this many, the scheduler looks at all of a queue's groups. */
#define MAX_GROUPS 512

/* The accounts that a backend keeps between transactions, at most. */
#define KEPT_ACCOUNTS 256

typedef struct Account
{
	char queue[QUEUE_NAME_SIZE]; /* hash key */
	slist_node link;
	bool is_open;
	bool held;
	bool gains;
	bool finishes;
	TimestampTz deadlines[NUM_PLAIN_DUTIES];
} Account;

static HTAB *accounts = NULL;
static slist_head open_accounts = SLIST_STATIC_INIT(open_accounts);
static Account *last_account = NULL;
static TransactionId prepared_xid;

static struct
{
	Account *account;
	int64 hash;
} groups[MAX_GROUPS];
static int num_groups = 0;

static pg_noinline Account *
find_account(const char *queue)
{
	Account *account;
	bool found;

	if (accounts == NULL)
	{
		HASHCTL info = {.keysize = QUEUE_NAME_SIZE,
						.entrysize = sizeof(Account)};

		accounts =
			hash_create("errand ledger", 16, &info, HASH_ELEM | HASH_STRINGS);
	}

	account = hash_search(accounts, queue, HASH_ENTER, &found);
	if (!found)
		account->is_open = false;
	return account;
}

static Account *
account_for(const char *queue)
{
	Account *account = last_account;

	if (account == NULL || strcmp(account->queue, queue) != 0)
		account = last_account = find_account(queue);
	if (!account->is_open)
	{
		account->is_open = true;
		account->held = account->gains = account->finishes = false;
		for (int duty = 0; duty < NUM_PLAIN_DUTIES; duty++)
			account->deadlines[duty] = NEVER;
		slist_push_head(&open_accounts, &account->link);
	}
	return account;
}

void
pending_wake_on_abort(const char *queue)
{
	account_for(queue)->held = true;
}

void
pending_wake_consumer(const char *queue)
{
	account_for(queue)->gains = true;
}

void
pending_wake_watchers(const char *queue)
{
	account_for(queue)->finishes = true;
}

void
pending_duty(const char *queue, Duty duty, TimestampTz when)
{
	Account *account = account_for(queue);

	account->deadlines[duty] = Min(account->deadlines[duty], when);
}

void
pending_admission(const char *queue, int64 group_hash, bool needed)
{
	Account *account = account_for(queue);

	if (account->deadlines[DUTY_ADMIT_ALL] == AT_ONCE ||
		(!needed && num_groups >= MAX_GROUPS / 4))
		return;
	for (int i = 0; i < num_groups; i++)
		if (groups[i].hash == group_hash && groups[i].account == account)
			return;
	if (num_groups == MAX_GROUPS)
	{
		account->deadlines[DUTY_ADMIT_ALL] = AT_ONCE;
		return;
	}
	groups[num_groups].account = account;
	groups[num_groups++].hash = group_hash;
}

static void
offer_work(const char *queue)
{
	waiters_wake(queue, WAIT_FOR_WORK, AT_ONCE);
	if (mailbox_has_listeners())
		mailbox_post(DUTY_ANNOUNCE, queue, 0, AT_ONCE);
}

static void
settle(Account *account, XactEvent event)
{
	int64 duties = 0;

	if (event == XACT_EVENT_COMMIT ? account->gains
								   : account->gains || account->held)
		offer_work(account->queue);
	if (event != XACT_EVENT_ABORT && account->finishes)
		waiters_wake(account->queue, WAIT_FOR_FINISH, AT_ONCE);

	for (int duty = 0; duty < NUM_PLAIN_DUTIES; duty++)
	{
		if (account->deadlines[duty] == NEVER)
			continue;
		mailbox_post(duty, account->queue, 0, account->deadlines[duty]);
		duties |= 1 << duty;
	}
	if (account->gains || account->held)
		duties |= 1 << DUTY_ANNOUNCE;

	/*
	 * No callback runs when a prepared transaction ends.  The waiter woken
	 * above sees its rows in doubt and keeps looking, and the scheduler
	 * does these duties again once it has ended.
	 */
	if (event == XACT_EVENT_PREPARE)
		mailbox_post(DUTY_AWAIT_XACT, account->queue,
					 duties << 32 | prepared_xid, AT_ONCE);
}

void
pending_wakeups_at_xact(XactEvent event)
{
	if (slist_is_empty(&open_accounts))
		return;
	if (event == XACT_EVENT_PRE_PREPARE)
		prepared_xid = GetTopTransactionId();
	if (event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT &&
		event != XACT_EVENT_PREPARE)
		return;

	for (int i = 0; i < num_groups; i++)
		mailbox_post(DUTY_ADMIT, groups[i].account->queue, groups[i].hash,
					 AT_ONCE);
	num_groups = 0;
	while (!slist_is_empty(&open_accounts))
	{
		Account *account =
			slist_container(Account, link, slist_pop_head_node(&open_accounts));

		settle(account, event);
		account->is_open = false;
	}
	if (hash_get_num_entries(accounts) > KEPT_ACCOUNTS)
	{
		hash_destroy(accounts);
		accounts = NULL;
		last_account = NULL;
	}
}

void
pending_wakeups_at_subxact(SubXactEvent event)
{
	slist_iter iter;

	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;
	slist_foreach (iter, &open_accounts)
	{
		const Account *account = slist_container(Account, link, iter.cur);

		if (account->held)
			offer_work(account->queue);
	}
}
