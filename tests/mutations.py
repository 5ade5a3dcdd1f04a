"""Seeded mistakes, and harmless changes, in a manifest. Real Gramine says which are which."""

import copy
import random
import shutil

from sgxprof.manifests import check, fixing, keys, template
from sgxprof.manifests.edits import (
    MoveKey,
    RemoveKey,
    SetKey,
    apply_edits,
    key_path,
    leaves,
    value_at,
)
from sgxprof.manifests.formatting import dotted_name, toml_value

LIBOS, RUNTIME = "file:{{ gramine.libos }}", "file:{{ gramine.runtimedir() }}"
BASE = {
    "libos": {"entrypoint": "/app"},
    "loader": {"env": {"LD_LIBRARY_PATH": "/lib", "MODE": "a"}, "insecure__use_cmdline_argv": True},
    "fs": {
        "mounts": [
            {"path": "/lib", "uri": RUNTIME},
            {"path": "/app", "uri": "file:app"},
            {"type": "tmpfs", "path": "/tmp"},
            {
                "type": "encrypted",
                "path": "/vault",
                "uri": "file:vault",
                "key_name": "_sgx_mrsigner",
            },
            {"type": "chroot", "path": "/data", "uri": "file:data"},
        ]
    },
    "sgx": {
        "enclave_size": "64M",
        "max_threads": 4,
        "trusted_files": [
            "file:app",
            LIBOS,
            f"{RUNTIME}/libc.so.6",
            f"{RUNTIME}/ld-linux-x86-64.so.2",
        ],
    },
}
# Whether these work depends on the machine, on the build of Gramine, or on the user's files.
_NOT_THE_MANIFESTS = (
    "sgx.cpu_features.", "sgx.require_", "sgx.vtune_profile", "sgx.enable_stats", "sgx.profile.enable",
    "sgx.remote_attestation", "fs.root.", "fs.start_dir", "loader.entrypoint", "loader.log_file",
    "libos.entrypoint", "fs.mount", "sgx.trusted_files", "sgx.seal_key", "sgx.protected_",
    "loader.argv_src_file", "loader.env_src_file", "sgx.insecure__protected", "libos.sync",
    "sgx.insecure__rpc", "sys.fds.limit",
)  # fmt: skip
_VALUES = (
    True,
    False,
    0,
    1,
    2,
    8,
    -1,
    70000,
    1.5,
    "8",
    "true",
    "all",
    "1M",
    "1m",
    "128M",
    "96M",
    "1GB",
    [],
    ["x"],
)
_SETTINGS = [
    {"loader.argv": ["app", "-q"]},
    {"loader.argv": ["app"], "loader.insecure__use_cmdline_argv": False},
    {"loader.argv": [], "loader.insecure__use_cmdline_argv": False},
    {"loader.argv": ["app", 3], "loader.insecure__use_cmdline_argv": False},
    {"loader.argv_src_file": "file:words"},
    {"loader.argv_src_file": "file:words", "loader.insecure__use_cmdline_argv": False},
    {"loader.argv_src_file": "file:words", "loader.insecure__use_cmdline_argv": False, "sgx.allowed_files": ["file:words"]},
    {"loader.env_src_file": "file:words", "loader.insecure__use_host_env": True},
    {"loader.env_src_file": "words"},
    *({"loader.env.MODE": entry} for entry in ({"passthrough": True}, {"passthrough": False}, {"value": "b"}, {"value": 1}, {"value": "b", "passthrough": True}, {"valeu": "b"})),
    {"sgx.edmm_enable": True, "sgx.preheat_enclave": True},
    {"sgx.edmm_enable": True, "sgx.enclave_size": "1G", "sgx.max_threads": 1},
    {"sgx.require_exinfo": True, "sgx.use_exinfo": True},
    {"sgx.require_avx": True},
    {"sgx.require_avx": False, "sgx.cpu_features.mpx": "disabled"},
    {"sgx.cpu_features.avx": "required"},
    {"sgx.cpu_features.mpx": "unspecified"},
    {"sgx.cpu_features.avx": True},
    {"sgx.thread_num": 16},
    {"sgx.max_threads": 1000},
    {"sgx.max_threads": 5000, "sgx.enclave_size": "4G"},
    {"sgx.insecure__rpc_thread_num": 300},
    *({"sgx.enclave_size": entry} for entry in ("4M", "16M", "32M", "48M", "64m", "65536K", 67108864)),
    *({"sys.stack.size": entry} for entry in ("64M", "1000", "8M")),
    {"sgx.remote_attestation": False},
    {"sgx.remote_attestation": "None"},
    {"sgx.ra_client_spid": "", "sgx.ra_client_linkable": False},
    {"sgx.enable_stats": True},
    {"sgx.profile.enable": "main"},
    {"sys.fds.limit": 2000},
    {"sys.fds.limit": -1},
    {"fs.insecure__keys.default": "00112233445566778899aabbccddeeff"},
    {"fs.insecure__keys.default": "0011"},
    {"sgx.insecure__protected_files_key": "00112233445566778899aabbccddeeff"},
    {"sgx.protected_files": ["file:data/records"]},
    {"sgx.protected_mrsigner_files": ["file:vault2/"]},
    {"sgx.allowed_files": ["data"]},
    {"sgx.allowed_files": ["file:data/"]},
    {"sgx.allowed_files": {"data": "file:data/"}},
    {"sgx.seal_key.flags_mask": "0xffffffffffffffff"},
    {"sgx.seal_key.flags_mask": "all"},
    {"sys.allowed_ioctls": [{"request_code": 1}]},
    {"sys.allowed_ioctls": [{"struct": "a"}]},
    {"fs.root.uri": "file:.", "fs.root.type": "chroot"},
    {"fs.root.type": "chroot"},
    {"fs.root.type": "tmpfs"},
    {"libos.entrypoint": "file:/app"},
    {"libos.entrypoint": "app"},
    {"libos.entrypoint": "/tmp/app"},
    {"libos.entrypoint": "/data/app"},
    {"libos.entrypoint": None},
    {"loader.entrypoint": LIBOS},
    {"loader.entrypoint": {"uri": LIBOS}},
    {"loader.entrypoint": None},
    {"loader.startup_banner": False},
    {"notes.owner": "me", "notes.year": 2024},
]  # fmt: skip


def _misspelt(chance, name):
    index = chance.randrange(len(name) - 1)
    return chance.choice(
        [name[:index] + name[index + 1 :], f"{name}s", name[:index] + name[index] + name[index:]]
    )


def _any_value(chance, data):
    names = [n for n in keys.known_keys() if "*" not in n and not n.startswith(_NOT_THE_MANIFESTS)]
    return [SetKey(key_path(chance.choice(names)), chance.choice(_VALUES))]


def _setting(chance, data):
    return [SetKey(key_path(name), value) for name, value in chance.choice(_SETTINGS).items()]


def _spelling(chance, data):
    place = chance.choice([place for place, _ in leaves(data) if "env" not in place])
    return [MoveKey(place, (*place[:-1], _misspelt(chance, place[-1])))]


def _mount(chance, data):
    place = ("fs", "mounts", chance.randrange(2, 5))
    field = chance.choice(list(value_at(data, place)))
    return chance.choice(
        [
            [RemoveKey((*place, field))],
            [MoveKey((*place, field), (*place, _misspelt(chance, field)))],
            [
                SetKey(
                    (*place, field),
                    chance.choice([1, True, "x", "/"] if field != "key_name" else [1]),
                )
            ],
            [
                SetKey(
                    (*place, "type"), chance.choice(["encrypt", "tmpfs", "chroot", "Chroot", "nfs"])
                )
            ],
            [SetKey((*place, chance.choice(["readonly", "enable_recovery"])), True)],
            [SetKey(place, "file:data")],
        ]
    )


def _trust(chance, data):
    first, listed = ("sgx", "trusted_files", 0), data["sgx"]["trusted_files"]
    without = SetKey(first[:2], listed[1:])
    return chance.choice(
        [
            [without],
            [without, SetKey(key_path("sgx.allowed_files"), ["file:app"])],
            [without, SetKey(key_path("sgx.file_check_policy"), "allow_all_but_log")],
            [SetKey(first[:2], [entry for entry in listed if entry != LIBOS])],
            [SetKey(first[:2], {f"f{n}": entry for n, entry in enumerate(listed)})],
            *(
                [SetKey(first, entry)]
                for entry in ("app", "file:./app", {"uri": "file:app"}, {"url": "file:app"}, 7)
            ),
        ]
    )


def _old_mounts(chance, data):
    kept = chance.choice([0, 2])
    old = {f"m{n}": entry for n, entry in enumerate(data["fs"]["mounts"][kept:])}
    return [
        SetKey(key_path("fs.mount"), old),
        SetKey(key_path("fs.mounts"), data["fs"]["mounts"][:kept] or None),
    ]


_KINDS = (
    *[_any_value] * 6,
    *[_setting] * 7,
    *[_spelling] * 2,
    *[_mount] * 4,
    _trust,
    _trust,
    _old_mounts,
)


def _text(data, with_headers):
    lines, table = [], None
    for number, (place, value) in enumerate(sorted(leaves(data), key=lambda leaf: leaf[0][0])):
        if with_headers and place[0] != table:
            lines.append(f"[{(table := place[0])}]")
        entries = (
            "".join(f"  {toml_value(entry)},  # entry\n" for entry in value)
            if isinstance(value, list)
            else ""
        )
        shown = f"[\n{entries}]" if entries else toml_value(value)
        lines.append(f"{dotted_name(place[with_headers:])} = {shown}  # comment {number}")
    return "\n".join(lines) + "\n"


def mutated(seed, version):
    """Returns the edits that this seed chooses, and the text of the template with them made."""
    chance, data = random.Random(seed), copy.deepcopy(BASE)
    if version <= keys.LAST_WITHOUT_DEFAULT_LIBOS:
        data["loader"]["entrypoint"] = LIBOS
    edits = chance.choice(_KINDS)(chance, data)
    return edits, _text(apply_edits(data, edits), with_headers=chance.random() < 0.3)


def errors(text, version):
    found = check.mistakes(template.parse(text, "app", version), version)
    return [mistake for mistake in found if mistake.refused]


def fix(text, version):
    return fixing.fixed(text, "app", version)


class Judge:
    """Tries a template on gramine-manifest, the signer and the loader of one build."""

    def __init__(self, rig):
        self._rig, self._known = rig, {}
        self._folder = rig.example("app", source="int main(void) { return 0; }")
        for name in ("data", "vault", "x"):
            (self._folder / name).mkdir(exist_ok=True)
        shutil.copy(self._folder / "app", self._folder / "data")
        (self._folder / "words").write_bytes(b"A=b\0")

    def refusal(self, text):
        """Returns the last lines of Gramine's error, or None if the program ran."""
        if text not in self._known:
            self._known[text] = self._try(text)
        return self._known[text]

    def _try(self, text):
        (self._folder / "m.template").write_text(text)
        for command in (
            "gramine-manifest m.template m.manifest",
            "gramine-sgx-sign --key ../example-key.pem --manifest m.manifest --output m.manifest.sgx",
            "gramine-sgx m",
        ):
            argv = ["timeout", "-s", "KILL", "60", *command.split()]
            done = self._rig.run(argv, self._folder, emulated=argv[-1] == "m")
            if done.returncode:
                return " ".join(done.stderr.splitlines()[-2:]) or f"status {done.returncode}"
        return None
