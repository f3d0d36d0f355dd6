import pytest

from blackbox_mcts import InputError
from blackbox_mcts.batch.table import read_rows

ROWS = [{"text": 'She said "hi", twice', "label": "good"}, {"text": "Café; closed", "label": "bad"}]
CSV = 'text,label\n"She said ""hi"", twice",good\nCafé; closed,bad\n'
FILES = {
    "plain.csv": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "titled.csv": "My export\n\n" + CSV.replace("text,label", " Text , LABEL") + ",\n\n",
    "semicolons.csv": 'label;text\ngood;She said "hi", twice\nbad;"Café; closed"\n',
    "plain.tsv": 'text\tlabel\nShe said "hi", twice\tgood\nCafé; closed\tbad',
    "plain.jsonl": '{"Text": "She said \\"hi\\", twice", "label": "good"}\n\n{"text": "Café; closed", "label": "bad"}',
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_rows(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name].encode())
    assert read_rows(tmp_path / name, ["text", "label"]) == ROWS


def test_a_data_sets_bare_quotation_marks_stay(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tlabel\n"Wow" he said\tgood\n"unclosed\tbad\n')
    assert [row["text"] for row in read_rows(tmp_path / "a.tsv", ["text", "label"])] == ['"Wow" he said', '"unclosed']


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", b"text,mood\na,b\n", "no header with 'text' and 'label'"),
        ("a.csv", b"text,label\na, b,c\n", "line 2 .* more cells"),
        ("a.csv", b"text,label\na,\n", "line 2 .* no text for 'label'"),
        ("a.csv", b'text,label\n"a,b\n', "badly quoted"),
        ("a.csv", b"text,label\n", "no rows"),
        ("a.csv", b"text,label\n\xe9,b\n", "save it as UTF-8"),
        ("a.csv", "text,label\na,b\n".encode("utf-16-le"), "save it as UTF-8"),
        ("a.jsonl", b"[1]\n", "line 1 .* no JSON object"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=words):
        read_rows(tmp_path / name, ["text", "label"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,kind,text\n1,reply,Oak\n2,prompt,Pine\n3,reply,Elm\n"),
        ("a.csv", "id,kind,text\n\n2,Prompt,Pine\n3,reply,Elm\n"),
        ("a.csv", ",kind,text\n0,prompt,Pine\n1,reply,Elm\n"),
        ("a.csv", "Trees\n\nid;kind;text\n1;prompt;\n2;reply;Elm\n"),
        ("a.txt", "id\tkind\ttext\n1\tprompt\tPine\n2\treply\tElm\n"),
        ("a.csv", "kind\nreply\nprompt\nreply\n"),
    ],
)
def test_a_row_that_holds_a_columns_name_is_not_the_header(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=r"no header with 'prompt'; its columns seem to be .*'kind'"):
        read_rows(tmp_path / name, ["prompt"])


def test_two_stray_quotation_marks_do_not_swallow_the_rows_between(tmp_path):
    (tmp_path / "a.tsv").write_text('label\ttext\na\t"Well, oak\nb\tpine\nc\t12"\n')
    assert [row["text"] for row in read_rows(tmp_path / "a.tsv", ["text"])] == ['"Well, oak', "pine", '12"']
    (tmp_path / "a.tsv").write_text('text\n"Well, oak\npine\n12"\n')
    with pytest.raises(InputError, match="quotation mark"):
        read_rows(tmp_path / "a.tsv", ["text"])


def test_a_spreadsheets_txt_is_read_by_its_columns(tmp_path):
    (tmp_path / "a.txt").write_text("id\tText\n1\tOak\n2\tPine\n")
    assert read_rows(tmp_path / "a.txt", ["text"]) == [{"text": "Oak"}, {"text": "Pine"}]
    with pytest.raises(InputError, match="'id', 'Text'"):
        read_rows(tmp_path / "a.txt", ["review"])
