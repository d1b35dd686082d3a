# Producers wait for no one, not even on a queue's first job, and a job's place
# follows the call that enqueued it, not the commit.

teardown
{
    SELECT errand.drop_queue('q', force => true), (SELECT count(*) FROM errand.verify()) AS broken;
}

session slow
setup { BEGIN; }
step s_enqueue { SELECT errand.enqueue('q', '"slow"') > 0 AS enqueued; }
step s_pause { SELECT errand.pause_queue('q'); }
step s_commit { COMMIT; }
step s_rollback { ROLLBACK; }

session quick
step q_enqueue { SELECT errand.enqueue('q', '"quick"') > 0 AS enqueued; }
step q_work { SELECT payload, errand.complete(receipt) FROM errand.claim('q', 5); }
step q_queues { SELECT queue, ready FROM errand.queues; }

permutation s_enqueue q_enqueue s_commit q_queues q_work
permutation s_enqueue q_enqueue s_rollback q_queues q_work

# Claims that have gone past an uncommitted job come back for it.
permutation s_enqueue q_enqueue q_work q_work s_commit q_work

# A pause takes effect when it commits.
permutation q_enqueue s_pause q_work q_enqueue s_commit q_work
