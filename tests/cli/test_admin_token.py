from tests.support.running import command


def test_the_commands_read_a_variable_in_the_token_as_the_dispatcher_does(proxy, worker):
    env = {"SNAKELINE_ADMIN_TOKEN": "${TEAM_TOKEN}", "TEAM_TOKEN": "sesame"}
    running = proxy(worker, env=env, token="sesame")
    assert command("status", "--admin-url", running.admin_url, env=env).returncode == 0
    del env["TEAM_TOKEN"]
    assert "TEAM_TOKEN" in command("status", "--admin-url", running.admin_url, env=env).stderr
