import subprocess
from urllib.parse import urlencode

KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-days", "2"]


class Authority:
    """A private CA, with one certificate for servers on 127.0.0.1 and one for clients."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._issue("ca", "keyUsage=keyCertSign")
        signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        self._issue("server", "subjectAltName=IP:127.0.0.1", *signed)
        self._issue("client", "extendedKeyUsage=clientAuth", *signed)
        self.client_options = {
            "ssl_ca_certs": str(folder / "ca.crt"),
            "ssl_certfile": str(folder / "client.crt"),
            "ssl_keyfile": str(folder / "client.key"),
        }
        self.query = urlencode(self.client_options)
        self.server_lines = [
            f'tls-ca-cert-file "{folder}/ca.crt"',
            f'tls-cert-file "{folder}/server.crt"',
            f'tls-key-file "{folder}/server.key"',
            "tls-replication yes",
            "tls-cluster yes",
        ]

    def _issue(self, name, extension, *signing):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"]
        command = ["openssl", "req", "-x509", *KEY, *files, "-addext", extension, *signing]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
