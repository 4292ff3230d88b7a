"""What Kubernetes would make of a rendered release: pods, their files and variables, and where a Service leads."""

import re
from dataclasses import dataclass


@dataclass
class Pod:
    name: str
    labels: dict
    spec: dict

    @property
    def container(self):
        [container] = self.spec["containers"]
        return container

    def port(self, name):
        [number] = [port["containerPort"] for port in self.container["ports"] if port["name"] == name]
        return number

    def matches(self, selector):
        return selector.items() <= self.labels.items()

    def mount(self, secrets, root):
        """Writes the pod's files under `root`."""
        volumes = {volume["name"]: volume["secret"] for volume in self.spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            volume, directory = volumes[mount["name"]], root / mount["mountPath"].lstrip("/")
            directory.mkdir(parents=True)
            secret = secrets[volume["secretName"]]
            for item in volume.get("items", [{"key": key, "path": key} for key in secret]):
                (directory / item["path"]).write_text(secret[item["key"]])

    def variables(self, secrets):
        found = {"HOMEWARD_ROUTER_SERVICE_PORT": "7100"} if self.spec.get("enableServiceLinks", True) else {}
        for source in self.container.get("envFrom", []):
            found |= secrets[source["secretRef"]["name"]]
        for entry in self.container["env"]:
            if "value" in entry:
                found[entry["name"]] = re.sub(r"\$\((\w+)\)", lambda name: found[name[1]], entry["value"])
            else:
                source = entry["valueFrom"]["secretKeyRef"]
                found[entry["name"]] = secrets[source["name"]][source["key"]]
        return found


def pods_of(release):
    pods = []
    for (kind, name), workload in release.items():
        if kind in ("Deployment", "StatefulSet"):
            template = workload["spec"]["template"]
            for pod in (f"{name}-{index}" for index in range(workload["spec"]["replicas"])):
                own = {"statefulset.kubernetes.io/pod-name": pod} if kind == "StatefulSet" else {}
                pods.append(Pod(pod, template["metadata"]["labels"] | own, template["spec"]))
    return pods


def behind(service, pods):
    """The one pod that a Service selects, the Service's port, and the pod's."""
    [pod] = [pod for pod in pods if pod.matches(service["spec"]["selector"])]
    [port] = service["spec"]["ports"]
    return pod, port["port"], pod.port(port["targetPort"])
