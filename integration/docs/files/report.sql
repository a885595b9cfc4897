SELECT city, SUM(amount) FROM orders GROUP BY city;
