-- A table's trigger publishes each change of an order, and two queues get their own copy.
-- The database keeps the day's sales itself, with a handler. A consumer outside sends mail:
--
--     SELECT * FROM errand.claim('order-mail', wait => '20s');
--
-- Run this as the database's owner, in a database that has the extension.

CREATE TABLE orders (
	id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	email text NOT NULL,
	total numeric NOT NULL,
	status text NOT NULL DEFAULT 'placed',
	placed_on date NOT NULL DEFAULT current_date
);

-- The copies commit with the order, or not at all. The group keeps one order's events in
-- order in each queue. Whoever writes to orders needs produce access to orders.*.
CREATE FUNCTION publish_order() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	IF NEW.status IS DISTINCT FROM OLD.status THEN
		PERFORM errand.publish('orders.' || NEW.status, to_jsonb(NEW), group_key => NEW.id::text);
	END IF;
	RETURN NULL;
END
$$;

CREATE TRIGGER publish AFTER INSERT OR UPDATE OF status ON orders
	FOR EACH ROW EXECUTE FUNCTION publish_order();

-- The handler's command commits with its job's completion, so each order is counted once.
CREATE TABLE daily_sales (day date PRIMARY KEY, orders bigint NOT NULL, total numeric NOT NULL);

SELECT errand.subscribe('order-sales', 'orders.placed');
SELECT errand.set_handler('order-sales', $$
	INSERT INTO public.daily_sales AS sales
	VALUES (($1 ->> 'placed_on')::date, 1, ($1 ->> 'total')::numeric)
	ON CONFLICT (day) DO UPDATE SET orders = sales.orders + 1, total = sales.total + excluded.total
$$);

-- The customer hears of every change to an order that cost something.
SELECT errand.subscribe('order-mail', 'orders.*', '$.total > 0');
