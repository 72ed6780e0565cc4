"""The disposable hosts' disk image, and the Debian packages that they can install."""

import shutil

from llamalift.plan.routes.source import BUILD_TOOLS
from tests.support.assets import cached, run

_PACKAGES = (
    "systemd,systemd-sysv,dbus,libpam-systemd,openssh-server,sudo,python3,curl,ca-certificates,"
    "iproute2,procps,libgomp1,ccache,unattended-upgrades"
)
_INSTALLABLE = [
    *BUILD_TOOLS.values(),
    "python3-venv",
    "docker.io",
    "docker-registry",
    "needrestart",
]
_MORE = ["nginx", "cron", "gcc-11"]
_CLUSTER = ["slurm-wlm", "munge", "environment-modules", "g++", "ninja-build", "cmake", "git"]
_CONTAINERS = {
    "cuda": "mount,ca-certificates,procps",
    "llama.cpp": "mount,ca-certificates,procps,libgomp1,curl",
}
_MASKED = (
    "getty@.service console-getty.service systemd-sysctl.service systemd-binfmt.service "
    "systemd-modules-load.service"
)


def image():
    """Debian 12, the nearest to Ubuntu 22.04 that can be built from Debian's archive."""

    def make(folder):
        root = folder / "root"
        run(
            "mmdebstrap", "--mode=root", "--variant=apt", f"--include={_PACKAGES}", "bookworm", root
        )
        run("chroot", root, "useradd", "--create-home", "--shell", "/bin/bash", "ubuntu")
        (root / "home/ubuntu").chmod(0o750)
        (root / "etc/sudoers.d/ubuntu").write_text("ubuntu ALL=(ALL) NOPASSWD:ALL\n")
        for name in ("resolv.conf", "machine-id"):
            (root / "etc" / name).unlink(missing_ok=True)
            (root / "etc" / name).touch()
        for key in root.glob("etc/ssh/ssh_host_*"):
            key.unlink()
        for unit in _MASKED.split():
            (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
        _fetch_packages(root, folder / "packages", _INSTALLABLE)

    return cached("image", [_PACKAGES, _MASKED, _INSTALLABLE], make)


def more_packages():
    """A second repository, so that a change here does not make the image anew."""
    root = image() / "root"
    return cached("packages", [root.parent.name, _MORE], lambda f: _fetch_packages(root, f, _MORE))


def cluster_image():
    """The same with Slurm, modules and a compiler, as a site installs them.

    With Ninja, as on the other hosts, its build comes out of the compiler cache.
    """
    base = image() / "root"

    def make(folder):
        root = folder / "root"
        run("cp", "-a", base, root)
        _fetch_packages(root, root / "debs", _CLUSTER)
        _forbid_starts(root)
        install = (
            "DEBIAN_FRONTEND=noninteractive dpkg --force-unsafe-io -i /debs/*.deb; rm -r /debs"
        )
        run("chroot", root, "sh", "-ec", install)

    return cached("cluster", [base.parent.name, _CLUSTER], make) / "root"


def container_images():
    """Two roots with no systemd, sshd or Python, and the packages that the larger image has.

    As with the originals, `llama.cpp` has curl and `cuda` has none.
    """

    def make(folder):
        for name, packages in _CONTAINERS.items():
            root = folder / name
            options = ["--mode=root", "--variant=apt", f"--include={packages}"]
            run("mmdebstrap", *options, "--dpkgopt=force-unsafe-io", "bookworm", root)
            (root / "etc/resolv.conf").write_text("")
            _forbid_starts(root)
        _fetch_packages(folder / "cuda", folder / "packages", _PACKAGES.split(","))

    return cached("containers", [_CONTAINERS, _PACKAGES], make)


def _forbid_starts(root):
    policy = root / "usr/sbin/policy-rc.d"
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)


def _fetch_packages(root, folder, names):
    """With the image's own apt settings, so that it works on any Debian or Ubuntu."""
    (folder / "partial").mkdir(parents=True)
    (folder / "lists/partial").mkdir(parents=True)
    settings = {
        "Dir::Etc::sourcelist": root / "etc/apt/sources.list",
        "Dir::Etc::sourceparts": root / "etc/apt/sources.list.d",
        "Dir::Etc::trustedparts": root / "etc/apt/trusted.gpg.d",
        "Dir::State::status": root / "var/lib/dpkg/status",
        "Dir::State::lists": folder / "lists",
        "Dir::Cache::archives": folder,
        "Dir::Cache::pkgcache": "",
        "Dir::Cache::srcpkgcache": "",
        "APT::Sandbox::User": "root",
    }
    options = [f"-o{name}={value}" for name, value in settings.items()]
    run("apt-get", *options, "update")
    install = ["install", "-y", "--download-only", "--no-install-recommends"]
    run("apt-get", *options, *install, *names)
    shutil.rmtree(folder / "lists")
    for package in folder.glob("*%3a*"):
        package.rename(package.with_name(package.name.replace("%3a", "-")))
    (folder / "Packages").write_text(run("dpkg-scanpackages", ".", cwd=folder))
