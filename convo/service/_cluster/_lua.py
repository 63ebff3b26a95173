"""The layout of the records in Redis, and the Lua that changes them. Every later release must read what this writes.

    convo:cluster                hash    format version, the cluster's id, and the position of the last run
    convo:run:ID                 hash    request and state as JSON, and what the scripts need to know of them
    convo:events:ID              list    the run's events
    convo:memory:SESSION         string  what the session remembers, as lines of JSON (one line in version 1)
    convo:runs:owner:OWNER       zset    ids by position, as are the next three
    convo:runs:session:SESSION
    convo:unfinished
    convo:unfinished:SESSION
    convo:active:OWNER           set     runs that are queued or running
    convo:keys:OWNER             hash    idempotency key -> id
    convo:due                    zset    runs that need a worker, by when they were last changed or swept
    convo:journal:ID             list    these two are the journal's: see convo/journal/_redis.py
    convo:lease:ID               hash

A script runs again if its reply is lost, so each must recognise its own earlier write.
"""

VERSION = 2
EVENTS_CHANNEL = "convo:news"  # carries the id of a run that has new events

_NOW = "local now = tonumber(redis.call('TIME')[1])\n"
_DEFINE_READ = "local function read(id) return redis.call('HMGET', 'convo:run:' .. id, 'request', 'state') end\n"

# Brings a run's hash and the indexes into line with a new state.
_DEFINE_KEEP = f"""{_NOW}
local function keep(id, state, revision, phase, cancel)
  local key = 'convo:run:' .. id
  redis.call('HSET', key, 'state', state, 'revision', revision, 'cancel', cancel)
  local owner, session, position = unpack(redis.call('HMGET', key, 'owner', 'session', 'position'))
  redis.call(phase == 'active' and 'SADD' or 'SREM', 'convo:active:' .. owner, id)
  for _, index in ipairs({{'convo:unfinished', 'convo:unfinished:' .. session}}) do
    if phase == 'ended' then redis.call('ZREM', index, id) else redis.call('ZADD', index, position, id) end
  end
  if phase == 'active' or (phase == 'paused' and cancel == '1') then
    redis.call('ZADD', 'convo:due', now, id)
  else
    redis.call('ZREM', 'convo:due', id)
  end
  return session
end
"""

JOIN = """
local version = tonumber(redis.call('HGET', 'convo:cluster', 'version')) or 0
if version < tonumber(ARGV[1]) then redis.call('HSET', 'convo:cluster', 'version', ARGV[1]) end
redis.call('HSETNX', 'convo:cluster', 'id', ARGV[2])
return redis.call('HMGET', 'convo:cluster', 'version', 'id')
"""

ADD = f"""{_DEFINE_READ}{_DEFINE_KEEP}
local id, owner, session, request, most_active, has_key, key = unpack(ARGV, 1, 7)
local used = has_key == '1' and redis.call('HGET', 'convo:keys:' .. owner, key)
if used or redis.call('EXISTS', 'convo:run:' .. id) == 1 then return read(used or id) end
if redis.call('SCARD', 'convo:active:' .. owner) >= tonumber(most_active) then return {{}} end
local position = redis.call('HINCRBY', 'convo:cluster', 'position', 1)
redis.call('HSET', 'convo:run:' .. id, 'request', request, 'owner', owner, 'session', session, 'position', position)
redis.call('ZADD', 'convo:runs:owner:' .. owner, position, id)
redis.call('ZADD', 'convo:runs:session:' .. session, position, id)
if has_key == '1' then redis.call('HSET', 'convo:keys:' .. owner, key, id) end
keep(id, unpack(ARGV, 8, 11))
return read(id)
"""

SAVE = f"""{_DEFINE_KEEP}
local id, write, memory_command, memory, state, revision, phase, cancel = unpack(ARGV, 1, 8)
local stored, last_write = unpack(redis.call('HMGET', 'convo:run:' .. id, 'revision', 'write'))
if last_write == write then return 1 end
if tonumber(stored) ~= revision - 1 then return 0 end
redis.call('HSET', 'convo:run:' .. id, 'write', write)
local session = keep(id, state, revision, phase, cancel)
if memory_command ~= '' then redis.call(memory_command, 'convo:memory:' .. session, memory) end
for index = 9, #ARGV do redis.call('RPUSH', 'convo:events:' .. id, ARGV[index]) end
if #ARGV > 8 then redis.call('PUBLISH', '{EVENTS_CHANNEL}', id) end
return 1
"""

OWNED_BY = f"""{_DEFINE_READ}
local owner, session, before, limit = unpack(ARGV)
local index = session == '' and 'convo:runs:owner:' .. owner or 'convo:runs:session:' .. session
local below = before == '' and '+inf' or redis.call('HGET', 'convo:run:' .. before, 'position') or '0'
local runs = {{}}
for _, id in ipairs(redis.call('ZREVRANGEBYSCORE', index, '(' .. below, '-inf', 'LIMIT', 0, limit)) do
  if redis.call('HGET', 'convo:run:' .. id, 'owner') == owner then table.insert(runs, read(id)) end
end
return runs
"""

LAST_RUN = f"""{_DEFINE_READ}
local id = redis.call('ZRANGE', ARGV[1], -1, -1)[1]
return id and read(id) or {{}}
"""

# A run does not name its idempotency key, so the owner's keys are searched.
ERASE = """
local session, listed = ARGV[1], {}
for index = 2, #ARGV do listed[ARGV[index]] = true end
local ids = redis.call('ZRANGE', 'convo:runs:session:' .. session, 0, -1)
for _, id in ipairs(ids) do if not listed[id] then return 0 end end
if #ids == 0 then return 1 end
local owner = redis.call('HGET', 'convo:run:' .. ids[1], 'owner')
for _, id in ipairs(ids) do
  redis.call('DEL', 'convo:run:' .. id, 'convo:events:' .. id)
  redis.call('SREM', 'convo:active:' .. owner, id)
  for _, index in ipairs({'convo:runs:owner:' .. owner, 'convo:unfinished', 'convo:due'}) do
    redis.call('ZREM', index, id)
  end
end
local keys = redis.call('HGETALL', 'convo:keys:' .. owner)
for index = 1, #keys, 2 do
  if listed[keys[index + 1]] then redis.call('HDEL', 'convo:keys:' .. owner, keys[index]) end
end
redis.call('DEL', 'convo:runs:session:' .. session, 'convo:unfinished:' .. session, 'convo:memory:' .. session)
return 1
"""

CANCELLED = """
local found = {}
for _, id in ipairs(ARGV) do
  if redis.call('HGET', 'convo:run:' .. id, 'cancel') == '1' then table.insert(found, id) end
end
return found
"""

# Each run that is looked at goes to the back, so workers share the sweeping and a long queue hides nothing.
OVERDUE = f"""{_NOW}
local found = {{}}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', 'convo:due', '-inf', now - ARGV[1], 'LIMIT', 0, ARGV[2])) do
  redis.call('ZADD', 'convo:due', now, id)
  local session, cancel = unpack(redis.call('HMGET', 'convo:run:' .. id, 'session', 'cancel'))
  local is_free = (tonumber(redis.call('HGET', 'convo:lease:' .. id, 'until')) or 0) < (now + 1) * 1000
  if not session then
    redis.call('ZREM', 'convo:due', id)
  elseif is_free and (cancel == '1' or redis.call('ZRANGE', 'convo:unfinished:' .. session, 0, 0)[1] == id) then
    table.insert(found, id)
  end
end
return found
"""
