"""Host names that don't resolve."""

from hanglab.diagnosis.quoting import on, report, who
from hanglab.diagnosis.startup.rendezvous import (
    RENDEZVOUS_EXPIRED,
    STORE_UNREACHABLE,
    TOO_FEW_CLIENTS,
    still_retrying,
)
from hanglab.messages import lines
from hanglab.messages.signature import signature
from hanglab.model.facts import Log
from hanglab.model.findings import Finding

UNRESOLVED = signature(
    "cannot be retrieved",
    r"network addresses of \((?P<name>[^,\s]{1,253}), \w+\) cannot be retrieved",
)
RESOLVER_FAILED = signature(
    "host not found|gaierror|service not known|in name resolution",
    r"(?:ValueError|RuntimeError): host not found|socket\.gaierror: \[Errno",
    r"Error:.{0,200}?(?:Name or service not known|Temporary failure in name resolution)",
)
# gloo has the same words for an interface, after "ifa != nullptr".
OWN_NAME_UNRESOLVED = signature(
    "rp != nullptr", r"\brp != nullptr\. Unable to find address for: (?P<name>[\w.-]{1,253})", failure=True
)


def unresolved_hostname(log: Log) -> Finding | None:
    facts = log.all(UNRESOLVED)
    fatal = [*log.all(STORE_UNREACHABLE, TOO_FEW_CLIENTS, RENDEZVOUS_EXPIRED), *still_retrying(log)]
    # torch tries IPv6 first and may still get through on IPv4, so any other failure speaks against this one.
    if facts := log.unrecovered(facts) if fatal or not (log.failures or log.all(lines.BOOTSTRAP)) else []:
        name = facts[0]["name"]
        return report(
            "unresolved-hostname",
            f"The host name {name} doesn't resolve{on(facts)}, so the rendezvous can't be reached.",
            [*facts[:3], *fatal],
            likely=not fatal,
            hosts=[name, *(fact.host for fact in facts)],
            fix=(
                f"Make `getent hosts {name}` answer on every host, through DNS or /etc/hosts. Or avoid names:"
                " give MASTER_ADDR or --rdzv-endpoint an IP address, and each torchrun its own with"
                " --local-addr."
            ),
        )
    if facts := [fact for fact in log.all(RESOLVER_FAILED) if fact.trace and fact.trace.call]:
        return report(
            "unresolved-hostname", f"{who(facts)} could not resolve the rendezvous host's name.", facts
        )
    if facts := log.all(OWN_NAME_UNRESOLVED):
        return report(
            "unresolved-hostname",
            f"gloo could not resolve its own host's name, {facts[0]['name']}, to an address of that host.",
            facts,
            fix="Add the name to /etc/hosts, or name an interface with GLOO_SOCKET_IFNAME.",
        )
    return None
