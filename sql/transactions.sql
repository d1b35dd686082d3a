-- Every function obeys the caller's transaction and savepoints.
CREATE VIEW states AS SELECT payload, state, attempt FROM errand.jobs ORDER BY id;

-- An enqueue that rolls back leaves neither a job nor a queue.
BEGIN;
SELECT count(errand.enqueue('q', '"undone"'));
ROLLBACK;
SELECT count(*) FROM errand.queues;

BEGIN;
SELECT count(errand.enqueue('q', '"a"'));
SAVEPOINT s;
SELECT count(errand.enqueue('q', '"undone"'));
ROLLBACK TO s;
SELECT count(errand.enqueue('q', '"b"'));
COMMIT;
TABLE states;

-- Claiming past one's own claims must not lose them at rollback.
BEGIN;
SELECT payload, errand.complete(receipt) FROM errand.claim('q');
SELECT payload FROM errand.claim('q');
SELECT payload FROM errand.claim('q');
TABLE states;
ROLLBACK;
TABLE states;

-- Nor at a rollback to a savepoint.
BEGIN;
SAVEPOINT s;
SELECT payload, attempt FROM errand.claim('q', 5);
SELECT payload FROM errand.claim('q');
ROLLBACK TO s;
SELECT payload, attempt FROM errand.claim('q', 5);
ROLLBACK;

-- An open claim bounds its failures by rolling back to a savepoint and failing.
BEGIN;
SELECT receipt FROM errand.claim('q') \gset
SAVEPOINT work;
SELECT errand.complete(:'receipt');
SELECT 1 / 0;
ROLLBACK TO work;
SELECT errand.fail(:'receipt', 'division by zero', '1 hour');
COMMIT;
TABLE states;

-- A whole life in one transaction, and in one statement.
BEGIN;
SELECT count(errand.enqueue('own', '"c"'));
SELECT errand.extend(receipt) IS NOT NULL AS extended, errand.complete(receipt) FROM errand.claim('own');
COMMIT;
SELECT errand.cancel(errand.enqueue('own', '"d"'));

-- PL/pgSQL's exception blocks are savepoints too.
DO $$
BEGIN
    PERFORM errand.enqueue('q', '"undone"');
    PERFORM errand.claim('q', 5);
    RAISE EXCEPTION 'changed my mind';
EXCEPTION WHEN raise_exception THEN
    PERFORM errand.enqueue('q', '"e"');
END $$;

-- Administration rolls back.
BEGIN;
SELECT errand.configure_queue('q', max_attempts => 1);
SELECT errand.pause_queue('q');
SELECT payload FROM errand.claim('q');
SELECT errand.purge_queue('q');
SELECT errand.drop_queue('q', force => true);
ROLLBACK;
SELECT payload, max_attempts FROM errand.claim('q', 5, '1 hour');

-- A trigger that enqueues, deferred to the commit.
CREATE TABLE orders (id int);
CREATE FUNCTION order_placed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM errand.enqueue('orders', to_jsonb(NEW));
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER placed AFTER INSERT ON orders INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION order_placed();
INSERT INTO orders VALUES (1), (2);
TABLE states;

SELECT count(*) AS broken FROM errand.verify();
