"""Faulty or unusual responses, each with the body "ok"."""

from tests.support.sites import head

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = b"Content-Length: 2\r\n\r\nok"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"

ODD = {
    "a space in a name": OK + b"X Foo: 1\r\n" + SIZED,
    "a space before the colon": OK + b"Content-Length : 2\r\n\r\nok",
    "a line with no colon": OK + b"garbage\r\n" + SIZED,
    "an empty name": OK + b": x\r\n" + SIZED,
    "control characters": OK + b"X: a\x01b\0c\rd\r\n" + SIZED,
    "a folded line": OK + b"X: a\r\n Content-Length: 9\r\n" + SIZED,
    "bytes over 127": OK + b"X\xe9: \xe9\xff\r\n" + SIZED,
    "a 70 KB header": OK + b"X: " + b"a" * 70_000 + b"\r\n" + SIZED,
    "500 headers": OK + b"X: 1\r\n" * 500 + SIZED,
    "two status lines": OK + OK + SIZED,
    "bare line feeds": b"HTTP/1.1 200 OK\nContent-Length: 2\n\nok",
    "no reason phrase": b"HTTP/1.1 200\r\n" + SIZED,
    "a blank line first": b"\r\n" + OK + SIZED,
    "interim replies": head(100) + head(103, {"Link": "</a.css>"}) + OK + SIZED,
    "a repeated length": OK + b"Content-Length: 2\r\n" + SIZED,
    "a length that is no number": OK + b"Content-Length: x\r\n\r\nok",
    "bytes after the body": OK + SIZED + b"JUNK",
    "HTTP/1.0 with no length": b"HTTP/1.0 200 OK\r\n\r\nok",
    "a length and chunks": OK
    + b"Content-Length: 9\r\nTransfer-Encoding: Chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    "chunk extensions": CHUNKED + b"1;a=b\r\no\r\n001 \r\nk\r\n0\r\n\r\n",
    "trailers": CHUNKED + b"2\r\nok\r\n0\r\nX-Sum: 1\r\n\r\n",
}
