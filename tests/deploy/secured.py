"""One real broker with an authorizer, and a listener for each way to connect."""

import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from cryptography.hazmat.primitives import serialization

from fetchline.kafka.acls import Acl
from fetchline.local.broker import HOST, LocalBroker, free_port
from tests.cli.commands import in_process, json_lines
from tests.support.deployment import until

ROLES = ("worker", "client", "operator")
PASSWORD = "Zq7-open-sesame"
PASSWORD_VARIABLE = "TEST_KAFKA_PASSWORD"
SESSION_LIFETIME_S = 1

_LISTENERS = {
    "CONTROLLER": "SASL_PLAINTEXT",
    "SASL": "SASL_PLAINTEXT",
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "SASLTLS": "SASL_SSL",
    "EXPIRING": "SASL_SSL",
}
_SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")


def write_key(certificate, path, password=None):
    """As PKCS #8, the only form that Kafka reads."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    lock = (
        serialization.BestAvailableEncryption(password.encode()) if password else serialization.NoEncryption()
    )
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock))
    return str(path)


def issue(authority, folder, name, password=None):
    """The `cert_file` and `key_file` of a user."""
    certificate = authority.issue_cert(f"{name}.test", common_name=name)
    certificate.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
    key_file = write_key(certificate, folder / f"{name}.key", password)
    return {"cert_file": str(folder / f"{name}.crt"), "key_file": key_file}


class SecuredBroker:
    """Its users are the roles, and `admin`, who alone needs no ACL."""

    def __init__(self, folder):
        self.folder, self.authority = folder, trustme.CA()
        self.ports = {name: free_port() for name in _LISTENERS}
        self.ca_file = str(folder / "ca.pem")
        self.authority.cert_pem.write_to_path(self.ca_file)
        users = [f"{m}=[name={role},password={PASSWORD}]" for m in _SCRAM for role in ROLES]
        self.broker = LocalBroker(
            folder / "kafka",
            port=self.ports["SASL"],
            voters={1: self.ports["CONTROLLER"]},
            properties=self._properties(),
            format_arguments=[word for user in users for word in ("--add-scram", user)],
        )
        self.admin_options = {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "admin",
            "sasl.password": PASSWORD,
        }

    def kafka_settings(self, listener, user, mechanism=None):
        protocol = _LISTENERS[listener]
        settings = {"bootstrap": f"{HOST}:{self.ports[listener]}", "security_protocol": protocol}
        if "SSL" in protocol:
            settings["ca_file"] = self.ca_file
        if "SASL" in protocol:
            settings |= {"sasl_mechanism": mechanism, "username": user, "password_env": PASSWORD_VARIABLE}
        if listener == "MUTUAL":
            settings |= issue(self.authority, self.folder, user, PASSWORD)
            settings["key_password_env"] = PASSWORD_VARIABLE
        return settings

    def _properties(self):
        certificate = self.authority.issue_cert(HOST)
        keystore = self.folder / "broker.pem"
        write_key(certificate, keystore)
        certificate.cert_chain_pems[0].write_to_path(keystore, append=True)
        logins = " ".join(f'user_{user}="{PASSWORD}"' for user in ("admin", *ROLES))
        module = "org.apache.kafka.common.security.{}LoginModule required {};".format
        modules = dict.fromkeys(_SCRAM, module("scram.Scram", ""))
        modules["PLAIN"] = module("plain.Plain", f'username="admin" password="{PASSWORD}" {logins}')
        properties = {
            "listeners": ",".join(f"{name}://{HOST}:{port}" for name, port in self.ports.items()),
            "listener.security.protocol.map": ",".join(map(":".join, _LISTENERS.items())),
            "inter.broker.listener.name": "SASL",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "sasl.mechanism.controller.protocol": "PLAIN",
            "sasl.enabled.mechanisms": ",".join(modules),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:admin",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca_file,
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]+).*/$1/",
            "listener.name.mutual.ssl.client.auth": "required",
            "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
            "listener.name.expiring.scram-sha-256.connections.max.reauth.ms": SESSION_LIFETIME_S * 1000,
            "num.network.threads": 1,
            "group.max.session.timeout.ms": 60_000,
            "log.cleaner.backoff.ms": 200,
        }
        for name, protocol in _LISTENERS.items():
            for mechanism, text in modules.items() if "SASL" in protocol else ():
                properties[f"listener.name.{name}.{mechanism}.sasl.jaas.config".lower()] = text
        return properties


def grant_printed_acls(deployment, principals, without=None, *, only_topics=None, group=None):
    """`without` names a role, a kind of resource and an operation to leave out.

    With `only_topics`, each ACL on topics is narrowed to those of them that it covers.
    """

    def narrowed(acl):
        if only_topics is None or acl["resource"] != "topic":
            return [acl]
        covered = filter(Acl(*(acl[field] for field in Acl._fields)).covers, only_topics)
        return [acl | {"name": topic, "pattern": "literal"} for topic in covered]

    flags = [word for role, name in principals.items() for word in (f"--{role}", name)]
    flags += ["--group", group] if group else []
    printed = json_lines(in_process("topics", "--json", "--config", deployment.config, *flags).stdout)
    bindings = {
        AclBinding(
            ResourceType[acl["resource"].upper().replace("-", "_")],
            acl["name"],
            ResourcePatternType[acl["pattern"].upper()],
            acl["principal"],
            "*",
            AclOperation[operation.replace("Configs", "_Configs").upper()],
            AclPermissionType.ALLOW,
        )
        for line in printed
        if line["type"] == "acl"
        for acl in narrowed(line)
        for operation in acl["operations"]
        if (acl["role"], acl["resource"], operation) != without
    }
    for creation in deployment.admin.create_acls(list(bindings)).values():
        creation.result()
    until(lambda: bindings <= acls_on_the_broker(deployment), what="the ACLs' arrival")


def acls_on_the_broker(deployment):
    anything = AclBindingFilter(
        ResourceType.ANY, None, ResourcePatternType.ANY, None, None, AclOperation.ANY, AclPermissionType.ANY
    )
    return set(deployment.admin.describe_acls(anything).result())
