"""``python -m vo_qsel``, the same as ``vo-qsel``."""

from vo_qsel.cli.main import main

main(prog_name="vo-qsel")
