"""Usage: runner_test.py BUILD_FOLDER. Gives the manual's tests good and bad pages."""

import contextlib
import fcntl
import io
import sys
import tempfile
import unittest
from pathlib import Path

import links
import world
from output import missing_lines
from page import Commands, PageError, steps_of
from run_page import follow

BUILD = Path(sys.argv.pop(1)).resolve()


def block(text, language="sh", mark=None):
    return (f"<!-- {mark} -->\n" if mark else "") + f"```{language}\n{text}\n```\n\n"


def screen_after(page, setup="", patience_seconds=60, **options):
    with contextlib.redirect_stdout(io.StringIO()) as screen:
        follow(page, setup, BUILD, patience_seconds=patience_seconds, **options)
    return screen.getvalue()


class Pages(unittest.TestCase):
    def test_a_good_page_passes(self):
        page = "Call this a/b.txt:\n\n" + block("it's $HOME", "c", "file: a/b.txt")
        page += block("cd a\nexport N=\\\n7\nfor i in 1 2; do\n  echo $i\ndone\ncat <<END >c\nx\nEND")
        page += block("cat ../a/b.txt c; echo $N $M", mark="before: prepare") + block("it's $HOME\nx\n7 m", "text")
        page += block("true\necho why && false", mark="fails") + block("why", "text")
        page += block("yes | head -1")
        page += block("echo >>tries; wc -l <tries", mark="repeat -->\n<!-- exact") + block("3", "text")
        page += block("(sleep 0.2; echo late) &") + block("late", "text")
        page += block("pkg-config --exists tutti")
        self.assertIn("\nlate\n", screen_after(page, "prepare() { M=m; }"))

    def test_a_bad_page_fails_with_its_line(self):
        for page, sentence in [
            (block("true") + block("int x;", "c"), "5: this block is neither run"),
            (block("true") + "It prints:\n" + block("x", "text"), "6: this block is neither run"),
            (block("true") + block("x", "text") + block("x", "text"), "9: this block is neither run"),
            (block("true") + block("...", "text"), "5: this block shows no output"),
            (block("true") + "    make\n", "5: an indented block"),
            (block("true") + "> ```sh\n> make\n> ```\n", "5: a block within a quotation"),
            ("```sh\ntrue\n", "1: this block never ends"),
            ("<!-- slow -->\nText\n" + block("true"), "2: a block must follow"),
            ("Nothing to do.", "1: this page has no command"),
            (block("x", "c", "file: a.c") + block("cat a.c"), "2: the text above"),
            ("a.c:\n" + block("x", "c", "file: a.c") + block("true data.c a.cpp"), "3: no later block uses a.c"),
            (block("echo 'open", mark="slow"), "2: this is no command"),
            (block("false && true\ntrue"), "1: exit status 1 from: false && true"),
            (block("false | cat"), "1: exit status 1"),
            (block("for step in false true; do $step; done; true"), "1: exit status 1"),
            (block("true", mark="exakt"), "1: this is none of the marks"),
            (block("false", mark="fails"), "2: a block that is marked"),
            (block("true", mark="fails") + block("x", "text"), "2: exit status 0"),
            (block("false\nfalse", mark="fails") + block("x", "text"), "2: exit status 1"),
            (block("./mistyped", mark="fails") + block("mistyped", "text"), "2: exit status 127"),
            (block("true # Words") + block("Words", "text"), "1: the output lacks:\nWords"),
            (block("exit"), "1: the shell ended"),
        ]:
            with self.subTest(page), self.assertRaisesRegex(PageError, f"^{sentence}"):
                screen_after(page)

    def test_no_wait_is_endless(self):
        for page in (block("sleep 100"), block("false", mark="repeat"), block("sleep 100 &") + block("x", "text")):
            with self.subTest(page), self.assertRaises(PageError):
                screen_after(page, patience_seconds=0.1)

    def test_background_jobs_end_with_the_page(self):
        for slow in (False, True):  # With and without a pretend host.
            with self.subTest(slow=slow), tempfile.NamedTemporaryFile() as lock:
                job = f"flock {lock.name} sh -c 'echo holds; exec sleep 100' &"
                screen_after(block(job) + block("holds", "text"), slow=slow)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def test_only_the_slow_run_has_slow_blocks_and_the_checkout(self):
        page = block("./dev help\n./dev test  # This run.", mark="slow")
        self.assertNotIn("Usage: ./dev", screen_after(page))
        self.assertIn("Usage: ./dev", screen_after(page, slow=True))

    def test_every_slow_block_has_a_test(self):
        tests = (BUILD / "tests/manual/CTestTestfile.cmake").read_text()  # `ctest -N` would replace this run's log.
        for page in [world.ROOT / "README.md", *world.ROOT.glob("docs/*.md")]:
            with contextlib.suppress(PageError):  # The page's own test reports that.
                if any(isinstance(step, Commands) and "slow" in step.marks for step in steps_of(page.read_text())):
                    self.assertIn(f"manual.{page.stem}.slow", tests)

    def test_a_set_up_may_skip(self):
        with self.assertRaisesRegex(world.Skipped, "no GPU"):
            screen_after(block("false"), "skip 'no GPU'")


class Output(unittest.TestCase):
    def test_what_may_differ(self):
        shown = "rank 0 on node1 took 1.5 ms\njob 3fa9c2 is ...\n...\nfar\naway"
        printed = "far away\njob 00ff11 is done\n[1]  rank 0 on a.b  took 20 ms\n"
        self.assertEqual(missing_lines(shown, printed, has_pretend_hosts=False), [])

    def test_what_may_not(self):
        self.assertEqual(missing_lines("of float32", "of float64"), ["of float32"])
        self.assertEqual(missing_lines("step 0\nstep 1", "step 0"), ["step 1"])
        for shown, printed in [
            ("rank 2 came last", "rank 3 came last"),
            ("ranks 0-1,3 wait", "ranks 0-1,2 wait"),
            ("on 4 ranks", "on 1 ranks"),
            ("3 hosts", "13 hosts"),
            ("on node1", "on node0"),
        ]:
            self.assertEqual(missing_lines(shown, printed), [shown])
        self.assertEqual(missing_lines("sum is 1", "sum is 10, sum is 1.5", exact=True), ["sum is 1"])
        self.assertEqual(missing_lines("a ... z", "a b\nc\ny z"), ["a ... z"])


class Links(unittest.TestCase):
    def test_each_kind_of_fault_is_found(self):
        docs = "docs"  # So that this file names no missing page.
        files = {
            "README.md": f"[a]({docs}/a.md#the-x-flag-1) [web](https://example.org/x) ![plot]({docs}/gone.svg)",
            "CHANGELOG.md": f"[a]({docs}/a.md#comment) `[code](gone)`",
            f"{docs}/a.md": "# The `x` flag!\n## The x flag\n```sh\n# comment\n```\n[up](../README.md) [here](#gone)",
            f"{docs}/reference/b.md": "[a](../a.md)",
            "code.h": f"// See {docs}/a.md and {docs}/b.md.",
        }
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder).resolve()
            for name, text in files.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(text)
            faults = list(links.find_faults(root))
        expected = [
            f"README.md: {docs}/gone.svg leads to no file.",
            f"CHANGELOG.md: {docs}/a.md#comment leads to no heading.",
            f"{docs}/a.md: #gone leads to no heading.",
            f"README.md does not link {docs}/reference/b.md.",
            f"code.h: there is no {docs}/b.md.",
        ]
        self.assertEqual(faults, expected)


if __name__ == "__main__":
    unittest.main()
