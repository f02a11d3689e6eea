"""AWS's signatures, version 4, for requests to granted hosts."""

from collections.abc import Mapping

from wit_world.imports import aws as host
from wit_world.imports.aws import AccessKey as AccessKey
from wit_world.imports.aws import Role as Role

from .errors import call_io


def sign(
    method: str,
    url: str,
    headers: Mapping[str, str],
    *,
    service: str,
    region: str,
    key: AccessKey | None = None,
    profile: str | None = None,
    role: Role | None = None,
) -> dict[str, str]:
    """Returns all the headers to send. The given ones need `x-amz-content-sha256`: the body's hash or UNSIGNED-PAYLOAD.

    Without a key, the worker signs as its machine, but only for the hosts in its `sandbox.aws.hosts`.
    """
    return dict(call_io(host.sign, host.Login(key, profile, role, region, service), method, url, list(headers.items())))
