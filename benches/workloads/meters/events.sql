-- Readings of industrial meters, as a DuckDB query: $rows events over $keys meters, a function of $seed alone.
-- A meter's first event describes it. Each later one holds one bank of 6 of its 36 gauges, and the energy used since.
CREATE MACRO pick(x, salt, n) AS (hash(xor(x::UBIGINT, hash(salt || ':' || $seed))) % n::UBIGINT)::BIGINT;
CREATE MACRO gauge(i, bank, n) AS CASE WHEN bank = (n - 1) // 6 THEN pick(i, 'g' || n, 100000) / 100.0 END;

CREATE VIEW events AS
WITH numbered AS (
  SELECT i, i * $keys // $rows AS newest, i = 0 OR newest > (i - 1) * $keys // $rows AS is_first FROM range($rows) t(i)
), keyed AS (
  SELECT i, is_first, CASE WHEN is_first THEN newest ELSE pick(i, 'meter', newest + 1) END AS k, pick(i, 'bank', 6) AS bank
  FROM numbered
)
SELECT
  (k % 2000)::INT AS site_id,
  k // 2000 AS meter_id,
  CASE WHEN is_first THEN 'region-' || k % 2000 % 40 END AS region,
  CASE WHEN is_first THEN 'model-' || pick(k, 'model', 300) END AS model,
  CASE WHEN is_first OR pick(i, 'changes', 10) = 0 THEN ['ok', 'ok', 'ok', 'warning', 'fault'][1 + pick(i, 'state', 5)] END AS state,
  pick(i, 'energy', 5000) AS energy_wh,
  pick(i, 'peak', 20000)::INT AS peak_w,
  gauge(i, bank, 1) AS g01, gauge(i, bank, 2) AS g02, gauge(i, bank, 3) AS g03, gauge(i, bank, 4) AS g04,
  gauge(i, bank, 5) AS g05, gauge(i, bank, 6) AS g06, gauge(i, bank, 7) AS g07, gauge(i, bank, 8) AS g08,
  gauge(i, bank, 9) AS g09, gauge(i, bank, 10) AS g10, gauge(i, bank, 11) AS g11, gauge(i, bank, 12) AS g12,
  gauge(i, bank, 13) AS g13, gauge(i, bank, 14) AS g14, gauge(i, bank, 15) AS g15, gauge(i, bank, 16) AS g16,
  gauge(i, bank, 17) AS g17, gauge(i, bank, 18) AS g18, gauge(i, bank, 19) AS g19, gauge(i, bank, 20) AS g20,
  gauge(i, bank, 21) AS g21, gauge(i, bank, 22) AS g22, gauge(i, bank, 23) AS g23, gauge(i, bank, 24) AS g24,
  gauge(i, bank, 25) AS g25, gauge(i, bank, 26) AS g26, gauge(i, bank, 27) AS g27, gauge(i, bank, 28) AS g28,
  gauge(i, bank, 29) AS g29, gauge(i, bank, 30) AS g30, gauge(i, bank, 31) AS g31, gauge(i, bank, 32) AS g32,
  gauge(i, bank, 33) AS g33, gauge(i, bank, 34) AS g34, gauge(i, bank, 35) AS g35, gauge(i, bank, 36) AS g36,
  1767225600000 + i * 10 AS seen_at
FROM keyed;
