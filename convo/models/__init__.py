"""Model calls: config lists, the cache, fallback and providers. The public names are in `convo` and `convo.oai`."""
