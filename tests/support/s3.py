"""SeaweedFS as a real S3 server on loopback."""

import json

from sortal.local.server import LOOPBACK, Server, find_program, free_port

KEY, SECRET = "tests", "not-a-real-secret"


class S3Server(Server):
    name = "SeaweedFS"
    port_flag = "another port"

    def command(self):
        identity = {
            "name": KEY,
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = [
            f"-{part}.port{kind}={free_port()}"
            for part in ("master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        return [
            find_program("weed", "seaweedfs", "seaweedfs"),
            *("server", "-dir=.", f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-master.telemetry=false"),
            *(
                "-master.volumeSizeLimitMB=256",
                "-master.raftHashicorp",
                "-volume.max=30",
                "-volume.preStopSeconds=0",
                *ports,
            ),
            *(
                "-s3",
                "-s3.config=s3.json",
                f"-s3.port={self.port}",
                f"-s3.port.grpc={free_port()}",
                "-s3.port.iceberg=0",
            ),
        ]

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
