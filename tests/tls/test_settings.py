import pytest
from cryptography.hazmat.primitives import serialization

from slotwise.cluster.map import Address
from slotwise.node.clustering import identity
from slotwise.node.clustering.client_ports import client_ports
from slotwise.node.config.settings import Config, ConfigError
from slotwise.node.network.tls.contexts import TlsContext
from slotwise.node.network.tls.settings import TLS_CLUSTER, Purpose, settle_tls_cluster


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"tls_cert_file": ""}, "TLS needs tls-cert-file"),
        ({"tls_key_file": "absent"}, "tls-key-file absent: No such file"),
        ({"tls_key_file": __file__}, "wrong format or passphrase"),
        ({"tls_ca_cert_file": ""}, "need tls-ca-cert-file or tls-ca-cert-dir"),
        ({"tls_ca_cert_file": __file__}, "no certificate or crl found"),
        ({"tls_ca_cert_dir": "absent"}, "tls-ca-cert-dir absent: No such file"),
        ({"tls_ciphers": "NONSENSE"}, "cannot use tls-ciphers NONSENSE"),
        ({"tls_dh_params_file": __file__}, "cannot use tls-dh-params-file"),
        ({"tls_protocols": "TLSv1.1 TLSv1.2"}, "only TLSv1.2 and TLSv1.3"),
        ({"tls_ciphersuites": "TLS_AES_128_GCM_SHA256"}, "cannot choose"),
        ({"tls_auth_clients_user": "CN"}, "by password"),
    ],
)
def test_what_cannot_be_honoured_is_refused(authority, settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        TlsContext(Config(**authority.settings | settings), Purpose.SERVE_CLIENTS)


def test_a_key_with_a_passphrase(authority, tmp_path):
    key = serialization.load_pem_private_key(authority.leaf.private_key_pem.bytes(), None)
    lock = serialization.BestAvailableEncryption(b"sesame")
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (tmp_path / "key").write_bytes(key.private_bytes(*form, lock))
    settings = authority.settings | {"tls_key_file": tmp_path / "key"}
    TlsContext(Config(**settings, tls_key_file_pass="sesame"), Purpose.DIAL)
    for wrong in ("", "barley"):
        with pytest.raises(ConfigError, match="passphrase") as caught:
            TlsContext(Config(**settings, tls_key_file_pass=wrong), Purpose.DIAL)
        assert "barley" not in str(caught.value)


@pytest.mark.parametrize(
    ("settings", "is_secure", "bus_port"),
    [
        ({"port": 0}, True, 17001),
        ({"port": 0, "tls_cluster": "no"}, False, 17001),
        ({"port": 7000}, False, 17000),
        ({"port": 7000, "tls_cluster": "yes"}, True, 17001),
        ({"port": 7000, "tls_replication": "yes"}, True, 17001),
    ],
)
def test_the_bus(settings, is_secure, bus_port):
    config = Config(tls_port=7001, **settings)
    settle_tls_cluster(config)
    assert (config[TLS_CLUSTER], identity.bus_port_of(config)) == (is_secure, bus_port)


@pytest.mark.parametrize("port", [0, 7000])
async def test_clients_are_sent_to_ports_of_their_own_kind(port):
    listeners = "out:7100=far:8100 tls-out:7101=far:8101"
    config = Config(port=port, tls_port=7001, cluster_listeners=listeners)
    me = await identity.describe_self(config, "a" * 40)
    found = {
        each.port: (me.address(each.listener), each.is_secure) for each in client_ports(config)
    }
    assert found == {
        **({7000: (Address("127.0.0.1", 7000), False)} if port else {}),
        7001: (Address("127.0.0.1", 7001), True),
        7100: (Address("far", 8100), not port),
        7101: (Address("far", 8101), True),
    }
