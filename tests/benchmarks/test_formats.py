from benchmarks import formats


def test_every_format_is_read_as_its_library_reads_it(capsys):
    formats.main(["--megabytes", "1", "--repeats", "1"])
    assert capsys.readouterr().out.count("\n") == 2 + len(formats.FORMATS)
