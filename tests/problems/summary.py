"""The counts of a sweep, as Markdown."""

from collections import Counter, defaultdict


def failures(records):
    """One line for each wrong value, missed nonzero, error, crash and hang."""
    lines = [f"{record['name']}: {record['lost']}" for record in records if "lost" in record]
    return lines + [
        f"{record['name']}, {outcome['quantity']}, {outcome['way']}: {outcome['detail']}"
        for record in records
        for outcome in record.get("outcomes", ())
        if outcome["status"] == "failed"
    ]


def _table(outcomes):
    quantities = dict.fromkeys(o["quantity"] for o in sorted(outcomes, key=lambda o: o["order"]))
    counts = Counter((o["way"], o["quantity"], o["status"]) for o in outcomes)
    yield "| way | quantity | agreed | refused | failed |"
    yield "|---|---|--:|--:|--:|"
    for way in dict.fromkeys(o["way"] for o in outcomes):
        for quantity in quantities:
            cells = (counts[way, quantity, status] for status in ("agreed", "refused", "failed"))
            yield f"| {way} | {quantity} | {' | '.join(map(str, cells))} |"


def _by_reason(title, pairs):
    names = defaultdict(dict)
    for reason, name in pairs:
        names[reason][name] = None
    return [f"- {title}, {reason}: {', '.join(group)}" for reason, group in names.items()]


def summary(records):
    """The table, then whatever did not simply agree."""
    checked = [record for record in records if "outcomes" in record]
    outcomes = [
        {"name": record["name"], "order": k, **outcome}
        for record in checked
        for k, outcome in enumerate(record["outcomes"])
    ]
    sharp = [points for record in checked for points in record["sharp"].values()]
    seconds = sum(sum(record.get("seconds", {}).values()) for record in records)
    chosen = Counter(o["ran"] for o in outcomes if o["way"] == "auto" and "ran" in o)
    refused = [o for o in outcomes if o["status"] == "refused"]
    unknown = [record for record in records if "no reference" in record]
    lines = [
        f"{len(checked)} problems were checked, in {seconds / 60:.0f} minutes of processor time.",
        f"Of their {len(sharp)} quantities, {sum(map(all, sharp))} were compared sharply at both "
        f"points, and {sum(map(any, sharp))} at one at least.",
        "",
        *_table(outcomes),
        "",
        *(f"- auto took {name} for {count} programs" for name, count in chosen.most_common()),
        *_by_reason("Refused", ((f"{o['way']}, {o['detail']}", o["name"]) for o in refused)),
        *_by_reason("jax.jit fails", ((r["no reference"], r["name"]) for r in unknown)),
        *(f"- FAILED: {line}" for line in failures(records)),
    ]
    return "\n".join(lines)
