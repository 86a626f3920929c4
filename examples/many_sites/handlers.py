"""Run the cron URL of every site in sites.txt, many at a time, and report once.

It needs no daemon. One crontab line does it all:

    * * * * * cd /srv/many_sites && dispatcher drain --max-time 55 --concurrency 50
"""

import urllib.request
from pathlib import Path

from dispatcher import Dispatcher, Event

app = Dispatcher("sites")
HERE = Path(__file__).parent


@app.cron("*/15 * * * *")
def fan_out(event: Event) -> None:
    sites = (HERE / "sites.txt").read_text(encoding="utf-8-sig").split()
    # With this tick's id, a retry publishes only the sites that are missing.
    app.publish_many("site.cron", sites, id=event.id, expires_in=14 * 60, summary="sites.done")


@app.on("site.cron", attempts=1, timeout=25)
def run_cron(event: Event) -> dict[str, str | None]:
    try:
        with urllib.request.urlopen(event.data, timeout=20):
            return {"site": event.data, "problem": None}
    except OSError as error:
        # A site that is down belongs in the report, and gets its next turn in 15 minutes.
        return {"site": event.data, "problem": str(error)}


@app.on("sites.done")
def report(event: Event) -> None:
    summary = event.data
    problems = [each for each in app.results(summary["group"]) if each["problem"]]
    fine = summary["succeeded"] - len(problems)
    lines = [f"{fine} of {summary['total']} sites ran in {summary['seconds']:.0f} s."]
    lines += sorted(f"{each['site']}: {each['problem']}" for each in problems)
    (HERE / "report.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
