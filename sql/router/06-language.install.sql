CREATE LANGUAGE errand_proxy HANDLER errand._proxy_call_handler;
