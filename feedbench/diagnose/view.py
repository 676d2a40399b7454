"""What `diagnose` adds to the report of a launch: its headline and its checks."""

from feedbench.model.result import Result
from feedbench.model.units import counted
from feedbench.report import summary


def headline(result: Result) -> str:
    if result.status == "failed" or not result.checks:
        return summary.headline(result)
    if faults := [each for each in result.findings if each.severity != "info"]:
        codes = ", ".join(dict.fromkeys(each.code for each in faults))
        return f"Found {codes}. {faults[0].message.splitlines()[0].partition('. ')[0].rstrip('.')}."
    unmade = sum(check.outcome == "not-checked" for check in result.checks)
    noted = ", ".join(check.detail for check in result.checks if check.outcome == "found")
    gaps = f", but {counted(unmade, 'check')} could not be made" if unmade else ""
    return f"No fault found{gaps}." + f" Worth knowing: {noted}." * bool(noted)


def checks(result: Result) -> summary.Rows:
    return [
        (each.name, ": ".join(filter(None, [each.outcome.replace("-", " "), each.detail])))
        for each in result.checks
    ]
