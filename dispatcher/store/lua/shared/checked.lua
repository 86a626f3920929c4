-- Refuses a store of another format before anything is read or written.
accept_format(call('HGET', K.meta, 'format'))
