"""A small SaaS with free, monthly, yearly and lifetime plans, and credits. See docs/saas.md."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

import billing
import tillhook
from checkout import OFFERS, checkout_url
from flask import Flask, Response, request, url_for
from werkzeug.serving import make_server

RENDER_COST = 10

app = Flask(__name__)
facts = tillhook.Handler()
app.add_url_rule("/billing", view_func=facts.flask())


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect("app.db")) as db, db:
        yield db


def user() -> str:
    # Your app takes the user from its own sign-in, and never from the address.
    return request.args["user"]


def reply(body: object, status: int = 200) -> Response:
    return Response(json.dumps(body) + "\n", status, mimetype="application/json")


@facts.on("allowance.changed")
def keep_allowance(fact: tillhook.AllowanceChanged) -> None:
    with transaction() as db:
        billing.keep(db, fact["data"])


@app.get("/me")
def me() -> Response:
    access = billing.access(user())
    with transaction() as db:
        return reply({"plan": access["plan"], "limits": access["limits"], "credits": billing.balance(db, user())})


@app.post("/export")
def export() -> Response:
    return reply("Exported") if "export" in billing.access(user())["features"] else reply("Upgrade to export", 402)


@app.post("/render")
def render() -> Response:
    with transaction() as db:
        return reply("Rendered") if billing.spend(db, user(), RENDER_COST) else reply("Out of credits", 402)


@app.post("/buy")
def buy() -> Response:
    offer = request.args["offer"]
    if offer not in OFFERS:
        return reply("There is no such offer", 404)
    if OFFERS[offer] == "pro" and billing.access(user())["subscriptions"]:
        return reply("You have a subscription. Change it in the portal", 409)
    return reply(checkout_url(user(), offer, url_for("me", user=user(), _external=True)))


if __name__ == "__main__":
    with transaction() as connection:
        connection.executescript(billing.TABLES)
    server = make_server("127.0.0.1", int(os.environ.get("PORT", "3000")), app, threaded=True)
    print(f"Listening on http://127.0.0.1:{server.port}", flush=True)
    server.serve_forever()
