<?php
// Publishes an event with phpredis: php publish.php ada@example.org
$redis = new Redis();
$redis->connect(getenv('REDIS_HOST') ?: '127.0.0.1', (int) (getenv('REDIS_PORT') ?: 6379));
$inbox = '{' . (getenv('DISPATCHER_NAMESPACE') ?: 'dispatcher') . '}:inbox';

$event = ['topic' => 'user.created', 'data' => ['id' => 7, 'email' => $argv[1]]];
$redis->lPush($inbox, json_encode($event, JSON_THROW_ON_ERROR));
$redis->publish($inbox, '');
