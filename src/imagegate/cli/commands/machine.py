"""`doctor` and `down`: this machine, and what imagegate runs on it."""

from imagegate.cli.command import Fields, command


@command(
    example="invoke doctor --fix",
    help={"fix": "Install the missing system packages: as root, or through sudo once you agree."},
)
def doctor(fix: bool = False, dry: bool = False) -> Fields:
    """Check the engine, builder, disk, variants, compiler, GPU, registry and key, and give the fix for each."""
    import contextlib

    from imagegate import console
    from imagegate.config.repository import Repository
    from imagegate.errors import BadInput, Unavailable
    from imagegate.host import apt
    from imagegate.workflows.machine.doctor import CLIENT_PACKAGES, examine

    repository = None
    with contextlib.suppress(BadInput):
        repository = Repository.find()
    checks = examine(repository)
    missing = list(dict.fromkeys(package for check in checks for package in check.packages))
    if fix and missing and not dry:
        apt.install(missing, CLIENT_PACKAGES if "docker.io" in missing else ())
        checks = examine(repository)

    width = max(len(check.name) for check in checks)
    for check in checks:
        colour = {"ok": None, "note": "yellow", "problem": "red"}[check.result]
        console.say(f"{check.result:<7}  {check.name:<{width}}  {check.detail}", colour)
        if check.fix:
            console.say(f"{'':<7}  {'':<{width}}  fix: {check.fix}", "dim")
    fields = {"checks": checks}
    if problems := [check.name for check in checks if check.result == "problem"]:
        raise Unavailable(f"not ready: {', '.join(problems)}", remedy="Apply the fixes above.", fields=fields)
    return fields


@command(example="invoke down")
def down(dry: bool = False) -> Fields:
    """Stop the embedded registry and the private engine, if imagegate started them. Their data stays."""
    from imagegate import console
    from imagegate.channels import embedded_host
    from imagegate.engine.hosts import private
    from imagegate.registry import embedded

    services = {
        "embedded registry": (embedded.running_host, embedded_host.stop),
        "private engine": (private.is_running, private.stop),
    }
    stopped = [name for name, (is_running, stop) in services.items() if (is_running() if dry else stop())]
    verb = "Would stop" if dry else "Stopped"
    console.say(
        f"{verb} the {' and the '.join(stopped)}."
        if stopped
        else "Nothing that imagegate started is running."
    )
    return {"stopped": stopped}
