-- The table's right content, from the events in `log`. `arg_max` passes over NULLs, as a partial update does.
SELECT site_id, meter_id, sum(energy_wh)::BIGINT AS energy_wh, max(peak_w) AS peak_w, max(seen_at) AS seen_at,
       arg_max(COLUMNS('^(region|model|state|g\d\d)$'), seen_at)
FROM log GROUP BY site_id, meter_id
