# Two transactions use one receipt. The second waits, then acts on what the
# first left behind, at every isolation level.

setup
{
    SELECT FROM errand.enqueue('q');
    CREATE TABLE held AS SELECT id, receipt FROM errand.claim('q', lease => '1 hour');
}

teardown
{
    DROP TABLE held;
    SELECT errand.drop_queue('q', force => true), (SELECT count(*) FROM errand.verify()) AS broken;
}

session first
setup { BEGIN; }
step f_complete { SELECT errand.complete(receipt) FROM held; }
step f_fail { SELECT errand.fail(receipt, retry_in => '1 hour') FROM held; }
step f_extend { SELECT errand.extend(receipt) > now() AS extended FROM held; }
step f_cancel { SELECT errand.cancel(id) FROM held; }
step f_commit { COMMIT; }
step f_rollback { ROLLBACK; }

session second
step s_begin { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step s_complete { SELECT errand.complete(receipt, lost_ok => true) FROM held; }
step s_cancel { SELECT errand.cancel(id) FROM held; }
step s_commit { COMMIT; }
step s_look { SELECT state FROM errand.jobs; }

permutation f_complete s_complete f_commit s_look
permutation f_complete s_complete f_rollback s_look
permutation f_fail s_complete f_commit s_look
permutation f_cancel s_complete f_commit s_look
permutation f_extend s_complete f_commit s_look
permutation f_fail s_cancel f_commit s_look
permutation f_extend s_begin s_complete f_commit s_commit s_look
permutation f_cancel s_begin s_complete f_commit s_commit s_look
