"""examples/order_events.sql runs as it is printed."""

from pathlib import Path

from helpers import wait_until

ROOT = Path(__file__).parents[2]


def test_the_example(db, make_role):
    owner = make_role()
    db.run(f"ALTER DATABASE {db.name} OWNER TO {owner}")
    session = db.connect(user=owner)
    session.execute((ROOT / "examples/order_events.sql").read_text())
    with session.transaction(force_rollback=True):
        session.run("INSERT INTO orders (email, total) VALUES ('undone@example.com', 1)")
    session.run("""INSERT INTO orders (email, total)
        VALUES ('a@example.com', 25), ('free@example.com', 0)""")
    session.run("UPDATE orders SET status = 'shipped'")

    for status in "placed", "shipped":
        job = session.claim_one("order-mail")
        assert (job.payload["email"], job.payload["status"]) == ("a@example.com", status)
        session.call("complete", job.receipt)
    assert session.claim("order-mail") == []
    sales = "SELECT sum(orders) AS orders, sum(total) AS total FROM daily_sales"
    wait_until(lambda: session.row(sales) == (2, 25), what="the handler to count both orders")
