import pytest

from layout import problems


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("upper/a.c", '#include "lower/b.h"', "not above"),
        ("upper/host/a.c", '#include "lower/host/b.h"', "not above"),
        ("upper/a.c", "#include <lower/b.h>", "not above"),
        ("upper/a.c", '#  include "../lower/b.h"', "not above"),
        ("upper/a.inc", '#include "upper/../lower/b.h"', "not above"),
        ("lower/a.c", '#include "mosquitto.h"', "only a host/"),
        ("status/server.c", "#include <mqtt_protocol.h>", "only a host/"),
        ("lower/a.c", '#include "host/b.h"', "only a host/"),
        ("lower/a.c", "#include <upper/host/b.h>", "only a host/"),
        ("lower/a.h", "struct mosquitto *client;", "only a host/"),
        ("lower/a.c", "#include <netdb.h>", "only a host/"),
        ("lower/a.c", "gettimeofday(&now, NULL);", "only a host/"),
        ("stray.c", "", "not in the table"),
        ("status/server.c", "#include <sys/socket.h>", None),
        ("lower/a.c", '/* As time() */ log("mosquitto.db");', None),
        ("lower/a.h", "#include <mosquitto/broker.h>", "only a host/"),
        ("lower/a.c", '#include "upper/host/b.h"', "only a host/"),
        ("lower/a.c", "now = time(NULL);", "only a host/"),
        ("stray/a.c", "", "not in the table"),
        ("lower/host/a.c", "\n" * 3001, "3001 lines"),
        ("lower/host/a.c", '#include <mosquitto.h>\n#include "upper/host/b.h"', None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_each_rule_is_enforced(tmp_path, name, text, named):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    found = list(problems(tmp_path, ["upper", "lower", "status"]))
    assert [named in each for each in found] == ([True] if named else [])
