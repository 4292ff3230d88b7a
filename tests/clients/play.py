"""Plays the scenarios on standard input with the Python library, and prints what came of each."""

import json
import sys
import urllib.request

import homeward_client


class Broken(Exception):
    pass


def play(scenario):
    client = homeward_client.Client(
        scenario["urls"], scenario["tenant"], token=lambda: "secret\n", patience=scenario.get("patience", 60)
    )
    known, outcomes, runs = {}, [], 0

    def work(conduct):
        nonlocal runs
        runs += 1
        if conduct == "does nothing":
            raise homeward_client.NothingHappened
        if conduct == "nests":
            call("run_once", ["inner", "", "does nothing"])
        if conduct == "breaks":
            raise Broken
        if conduct == "outlasts two renewals":
            urllib.request.urlopen(f"{scenario['urls'][0]}/two-renewals").close()
        return {"run": runs, "text": "é"}

    def call(name, args):
        if name == "store":
            return known["$error"].store(known["$error"].value)
        if name == "run_once":
            options = {"lease": scenario.get("lease", 3600), "rerun_after_silence": scenario.get("rerun", False)}
            return client.run_once("payout", args[0], args[1], lambda: work(args[2]), **options)
        return list(client.list_orders(**args[0])) if name == "list_orders" else getattr(client, name)(*args)

    for name, args, _ in scenario["calls"]:
        try:
            outcome = known["$last"] = call(name, [known.get(str(arg), arg) for arg in args])
            if name == "create_order":
                known["$id"] = outcome["order"]["id"]
        except (
            homeward_client.HomewardError,
            homeward_client.NothingHappened,
            homeward_client.ResultNotStored,
            Broken,
        ) as error:
            known["$error"] = error
            outcome = {"error": type(error).__name__, **vars(error)}
        outcomes.append(outcome)
    return {"outcomes": outcomes, "runs": runs}


print(json.dumps([play(scenario) for scenario in json.load(sys.stdin)], default=str))
