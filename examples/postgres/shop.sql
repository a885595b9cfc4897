CREATE TABLE orders (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    city text NOT NULL,
    status text NOT NULL,
    amount numeric(10, 2) NOT NULL,
    placed_at timestamptz NOT NULL DEFAULT now()
);

INSERT INTO orders (city, status, amount, placed_at)
SELECT (ARRAY['Lisbon', 'Lyon', 'Nairobi', 'Osaka'])[1 + n % 4], 'placed', 5 + n % 400 / 8.0, now() - n * interval '1 minute'
FROM generate_series(1, 1000) AS n;
