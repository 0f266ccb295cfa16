"""Connections, interfaces, ports and host names that fail, in the words of NCCL, gloo and c10d."""

from hanglab.messages.signature import signature

# Failures that say nothing of their cause.
PEER_LOST = signature(
    "Connection closed|Connection reset|Broken pipe|remote process exit|Connection was likely closed",
    r"Connection closed by (?:remote )?peer|remote process exit|Connection was likely closed"
    r"|(?:NCCL|gloo|c10d|Store|RuntimeError|Dist\w{1,9}Error).{0,200}?(?:Connection reset by|Broken pipe)",
    failure=True,
    keep="all",  # a process's first may be only a warning of the store's
)
_REASON = (
    r"(?P<reason>Connection (?:refused|timed out)|No route to(?:\shost)?|Network is unreachable"
    r"|Software caused connection abort|Invalid argument|Permission denied)"
)
PEER = r"(?P<address>[^\s<]{1,80}|<[\w-]{1,30}>)<\d+>"
NCCL_CONNECT = signature(
    "Connect to|connect returned|connect failed|connect timeout|socketStartConnect|socketPollConnect",
    rf"Connect to {PEER} (?:failed|returned)[\s:\d(]{{0,12}}{_REASON}",
    rf"Connect to {PEER} failed",
    rf"(?:Call to connect|Connect: connect) (?:returned|failed :|timeout :) {_REASON}",
    rf"socket\w{{1,9}}Connect: .{{0,100}}?(?:failed|returned)[\s:\d(]{{0,12}}{_REASON}",
    r"(?:socket\w{1,9}Connect:|WARN(?: Net :)?) Connect to (?P<address>[\w.:%*-]{1,80}) failed :",
)
GLOO_CONNECT = signature(
    "refused, remote|timed out, remote|host, remote|unreachable, remote|error=SO_ERROR|error=connect"
    "|connect [1.2.3.4]:5:|vs -1. connect:",
    rf"{_REASON}, remote=\[(?P<address>[^\]\s]{{1,80}})\]",
    rf"connect \[(?P<address>[^\]\s]{{1,80}})\]:\d+: {_REASON}",
    rf"remote=\[(?P<address>[^\]\s]{{1,80}})\]:\S{{1,12}}, error=(?:SO_ERROR|connect): {_REASON}",
    rf"vs -1\. connect: {_REASON}",
)
NO_INTERFACE = signature(
    "interface found",
    r"(?:Bootstrap|NET/Socket) :? no (?:socket |usable listening )?interface found",
    failure=True,
)
NO_ADDRESS = signature("neither AF_INET", r"to address with family \d+ is neither AF_INET", failure=True)
GLOO_NO_INTERFACE = signature(
    "Unable to find address for", r"Unable to find address for: (?P<name>[\w.:^=,@-]{1,60})", failure=True
)
OTHER_SUBNET = signature(
    "in the same subnet", r"No interface found in the same subnet as remote address (?P<address>[^\s<]{1,80})"
)
LOOPBACK_FALLBACK = signature("to resolve hostname", r"Unable to resolve hostname to a \(local\) address")
MESH_FAILED = signature(
    "connectFullMesh failed",
    r"connectFullMesh failed with(?P<lost>.{0,200}?Connection (?:closed|reset))?",
    failure=True,
)
PROXY_SOCKET_FAILED = signature(
    "Socket recv failed|Proxy Call to rank",
    r"Socket recv failed while polling|Proxy Call to rank \d+ failed \(Connect\)",
    failure=True,
)
FAMILIES_DIFFER = signature("ss_family ==", r"ss1\.ss_family == ss2\.ss_family", failure=True)
PORT_TAKEN = signature(
    "already in use|Only one usage of|EADDRINUSE",
    r"(?:\]:|0\.0\.0\.0:|port:) (?P<port>\d{2,5})\b.{0,90}?(?:address already in use|Only one usage of each)",
    r"OSError: \[Errno [49]8\] Address already in use.{0,80}?, (?P<port>\d{2,5})\)",
    r"(?:RuntimeError|DistNetworkError):.{0,200}?address already in use",
    r"EADDRINUSE",
    r"Call to bind failed : Address already in use",
)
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
