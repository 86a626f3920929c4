"""The donation and many-site examples, against a mail server and sites on loopback."""

import shutil
import socketserver
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from ..support.project import clean_environment

EXAMPLES = Path(__file__).parents[2] / "examples"


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128
    daemon_threads = True


def serve(cleanup, handler):
    server = cleanup.enter_context(Server(("127.0.0.1", 0), handler))
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    cleanup.callback(server.shutdown)
    return f"127.0.0.1:{server.server_address[1]}"


def test_donations_are_recorded_once_and_thanked(project, cleanup):
    shutil.copytree(EXAMPLES / "donations", project.folder, dirs_exist_ok=True)
    thanked = []

    class Mailer(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.lower() == b"data\r\n":
                    self.wfile.write(b"354 go on\r\n")
                    thanked.append(b"".join(iter(self.rfile.readline, b".\r\n")).decode())
                reply = b"550 unknown" if b"nobody@" in line else b"250 fine"
                self.wfile.write(b"221 bye\r\n" if line.lower() == b"quit\r\n" else reply + b"\r\n")

    for payment in (["ada@example.org", "25.10", "p1"],) * 2 + (["nobody@example.org", "5"],):
        command = [sys.executable, "donate.py", *payment]
        subprocess.run(command, cwd=project.folder, env=clean_environment(), check=True)
    project.run("drain", env={"SMTP_SERVER": serve(cleanup, Mailer)})

    with closing(sqlite3.connect(project.folder / "donations.sqlite")) as database:
        rows = database.execute("SELECT email, amount FROM donations ORDER BY 1").fetchall()
    assert rows == [("ada@example.org", "25.10"), ("nobody@example.org", "5")]
    (mail,) = thanked
    assert "To: ada@example.org" in mail and "25.10" in mail
    (letter,) = project.operator.deliveries("charity.thank", "dead")
    assert letter.error == "Reject: the address doesn't exist"


def test_every_site_runs_and_one_report_follows(project, cleanup):
    shutil.copytree(EXAMPLES / "many_sites", project.folder, dirs_exist_ok=True)
    visits = []

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            visits.append(self.path)
            time.sleep(0.05)
            self.send_response(500 if self.path == "/7" else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    address = serve(cleanup, Site)
    (project.folder / "sites.txt").write_text(
        "\r\n".join(f"http://{address}/{n}" for n in range(300))
    )
    project.run("declare")
    project.operator.trigger("sites.fan_out")
    project.run("drain", "--concurrency", 50, env={"no_proxy": "*"})
    # A quarter of an hour may have struck meanwhile.
    rounds = project.handler("sites.report").totals["succeeded"]
    assert sorted(visits) == sorted([f"/{n}" for n in range(300)] * rounds)
    headline, problem = (project.folder / "report.txt").read_text().splitlines()
    assert headline.startswith("299 of 300 sites ran")
    assert problem == f"http://{address}/7: HTTP Error 500: Internal Server Error"
