"""Model calls: config lists, the cache, fallback and providers. The public names are in `convo` and `convo.oai`.

A call to a hosted model takes these steps:

    _wrapper.ask                                 chooses the routes, and fills in templates
    _call.Call.complete_to_schema                asks again if the reply does not fit `response_format`
    _call.Call._pass_gate_and_charge             adds the journal, budgets, events and usage
    _call.Call._complete_with_cache              reads and writes the cache
    _fallback.complete_with_fallback             tries each entry of the config list
    _fallback._complete_with_retries             retries one entry
    _hosted.HostedProvider.complete              resends once if a refusal shows how to ask
    _hosted.HostedProvider._translate_and_post   translates to and from the server's API
    _http.post                                   sends the request and reads the reply
"""
