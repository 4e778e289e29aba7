-- All of `access::snapshot` in one call, for the reasons that `accept.sql` gives. It returns a state or a null for each
-- key, in order, and then the rules in force.
DROP FUNCTION IF EXISTS look_up;
CREATE FUNCTION look_up(known bigint, ids text[], kinds text[], sources text[], accounts text[])
RETURNS SETOF bytea LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM tillhook.require_format(known);
    RETURN QUERY SELECT state FROM (
        SELECT place, (
            SELECT state FROM tillhook.ledger
            WHERE id = wanted.id AND kind = wanted.kind AND source = wanted.source AND account = wanted.account)
        FROM unnest(ids, kinds, sources, accounts) WITH ORDINALITY AS wanted (id, kind, source, account, place)
        UNION ALL SELECT cardinality(ids) + 1, (SELECT convert_to(rules, 'UTF8') FROM tillhook.ledger_state)
    ) AS found ORDER BY place;
END $$;
