"""Model calls: config lists, the cache, fallback and providers. The public names are in `convo` and `convo.oai`.

A call to a hosted model takes these steps:

    _wrapper.ask                                 chooses the routes, and fills in templates
    _call.Call.complete_to_schema                asks again if the reply does not fit `response_format`
    _call.Call._pass_gate_and_charge             adds the journal, budgets, events and usage
    _call.Call._complete_with_cache              reads and writes the cache
    _fallback.complete_with_fallback             tries each entry of the config list
    _fallback.complete_with_retries              retries one entry, with any charts if it takes images (`_vision`)
    _hosted.HostedProvider.complete              asks again if a refusal shows how (`_lessons`)
    _wire.to_wire                                makes the history fit the server's dialect (`_vendors`, `_dialects`)
    _chat_completions, _responses or _anthropic  translates to and from the server's API
    _http.post                                   sends the request and reads the reply
    _replies.normalise_response                  parts reasoning from the answer, and finds calls in the text
"""
