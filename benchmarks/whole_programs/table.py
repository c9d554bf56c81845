"""Prints the rows, and works out the means."""

import statistics


def ratio(row, peer):
    """How many times as fast as the peer Towpath is, if both ran and Towpath is right."""
    ours, theirs = row.get("towpath", {}), row.get(peer, {})
    return theirs["warm"] / ours["warm"] if "warm" in ours and "warm" in theirs and not row["problem"] else None


def print_heading(peers):
    others = "".join(f" {peer + ' ms':>10} {'first s':>7} {'times':>6}" for peer in peers)
    print(f"{'program':<26} {'ms':>9} {'first s':>7} {'launches':>8} {'waits':>6} {'compiles':>8}{others}  agrees with")


def print_row(row, peers):
    ours = row.get("towpath", {})
    line, notes = f"{row['name']:<24} {row['preset']:<1}", [*row["agrees_with"]]
    if "warm" in ours:
        line += f" {ours['warm'] * 1e3:9.3f} {ours['first']:7.2f}"
        line += f" {ours['launches']:8} {ours['waits']:6} {ours['compiles']:8}"
    else:
        line += " " * 43
    for peer in peers:
        theirs, times = row.get(peer, {}), ratio(row, peer)
        line += f" {theirs['warm'] * 1e3:10.3f} {theirs['first']:7.2f}" if "warm" in theirs else " " * 19
        line += f" {times:6.2f}" if times else " " * 7
        notes += [f"({peer} {theirs[key]})" for key in ("note", "failure") if key in theirs]
    print(line, "", *notes, *filter(None, [row["problem"]]), flush=True)
    for kernel in row.get("kernels", []):
        print(f"    {kernel['seconds'] * 1e3:9.3f} ms {kernel['count']:6} × {kernel['name'][:60]}  {kernel['line']}")


def summary(rows, peer):
    ratios = {row["name"]: times for row in rows if (times := ratio(row, peer))}
    found = {"programs": len(ratios), "without_ratio": [row["name"] for row in rows if row["name"] not in ratios]}
    if not ratios:
        return found
    worst = min(ratios, key=ratios.get)
    firsts = {name: sum(row[name]["first"] for row in rows if row["name"] in ratios) for name in ("towpath", peer)}
    return found | {
        "geometric_mean": statistics.geometric_mean(ratios.values()),
        "worst": {"name": worst, "ratio": ratios[worst]},
        "slower": [name for name, times in ratios.items() if times < 1],
        "first_runs": firsts,
    }


def print_summary(rows, peers):
    problems = [row for row in rows if row["problem"]]
    print(f"\n{len(rows) - len(problems)} of {len(rows)} programs ran and are right.")
    for row in problems:
        print(f"  {row['name']}: {row['problem']}")
    if unchecked := [row["name"] for row in rows if not row["problem"] and not row["checked_at"]]:
        print(f"  Not checked against NumPy: {', '.join(unchecked)}.")
    if smaller := [row for row in rows if row["checked_at"] not in (None, row["preset"])]:
        print(f"  {len(smaller)} were checked against NumPy at size {smaller[0]['checked_at']}, not at the timed size.")
    for peer in peers:
        found = summary(rows, peer)
        if found["programs"]:
            worst, firsts = found["worst"], found["first_runs"]
            print(
                f"{found['geometric_mean']:.2f} times {peer} in the geometric mean of {found['programs']}. "
                f"Slower on {len(found['slower'])}; the worst is {worst['name']}, at {worst['ratio']:.2f}. "
                f"First runs: {firsts['towpath']:.1f} s, and {firsts[peer]:.1f} s for {peer}."
            )
        if found["without_ratio"]:
            print(f"  INCOMPLETE: no ratio to {peer} for {', '.join(found['without_ratio'])}.")
