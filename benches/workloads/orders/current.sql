-- The table's right content, from the events in `log`.
SELECT * FROM log SEMI JOIN (SELECT order_id, max(updated_at) AS updated_at FROM log GROUP BY ALL)
USING (order_id, updated_at)
