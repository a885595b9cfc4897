-- Values for the queries' $names, drawn from the live rows.
SELECT site_id, meter_id, region, model, state, g07, round(g07 + 5, 2) AS g07_end, peak_w
FROM meters WHERE g07 IS NOT NULL ORDER BY hash(site_id, meter_id) LIMIT 1000;
