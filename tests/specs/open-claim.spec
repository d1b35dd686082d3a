# A claim that stays uncommitted: others skip the job and still see it as ready,
# and whoever would change it waits.

setup
{
    SELECT FROM errand.configure_queue('q', lease => '1 hour');
    SELECT errand.enqueue('q', to_jsonb(n)) > 0 AS enqueued FROM generate_series(1, 2) n;
}

teardown
{
    SELECT errand.drop_queue('q', force => true), (SELECT count(*) FROM errand.verify()) AS broken;
}

session holder
setup { BEGIN; }
step h_claim { SELECT payload, set_config('test.receipt', receipt, false) <> '' AS held FROM errand.claim('q'); }
step h_complete { SELECT errand.complete(current_setting('test.receipt')); }
step h_commit { COMMIT; }
step h_rollback { ROLLBACK; }

session other
step o_claim { SELECT payload, attempt FROM errand.claim('q', 5); }
step o_cancel { SELECT errand.cancel(id) FROM errand.jobs WHERE payload = '1'; }
step o_reschedule { SELECT errand.reschedule(id, priority => 5) FROM errand.jobs WHERE payload = '1'; }
step o_look { SELECT payload, state, attempt FROM errand.jobs ORDER BY id; }

permutation h_claim o_look o_claim h_commit o_claim o_look
permutation h_claim o_claim h_rollback o_claim
permutation h_claim o_cancel h_commit o_look
permutation h_claim o_cancel h_complete h_commit o_look
permutation h_claim o_cancel h_complete h_rollback o_look
permutation h_claim o_reschedule h_commit
permutation h_claim o_reschedule h_rollback o_claim
