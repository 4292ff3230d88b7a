//! Clients that say nothing, read nothing, stay for ever, or compress.

use std::{fs, net::SocketAddr, os::unix::fs::PermissionsExt};

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use h2::client::SendRequest;
use homeward_proto::{
    Reason,
    v1::{CreateOrderRequest, ListOrdersRequest},
};
use homeward_testbed::cluster::Member::{Node, Postgres, Router};
use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinHandle,
};
use tonic::codec::CompressionEncoding::{Deflate, Gzip};

use crate::harness::{
    TENANT, TestCluster, binary, create, create_with_retries, eventually, fresh_key, order_request, refusal,
};

/// With the task that ends when the connection does.
async fn connect(address: SocketAddr) -> (SendRequest<Bytes>, JoinHandle<Result<(), h2::Error>>) {
    let (client, connection) = h2::client::handshake(TcpStream::connect(address).await.unwrap()).await.unwrap();
    (client, tokio::spawn(connection))
}

#[tokio::test]
async fn silent_connections_take_no_descriptor_that_a_node_needs_and_are_closed() {
    let cluster = TestCluster::with(|options| options.router_flags.push("--max-connection-age=1s".into())).await;
    let (node, limited) = (Node("us", 0), cluster.dir().join("with-few-files"));
    fs::write(&limited, format!("#!/bin/sh\nulimit -n 128\nexec '{}' \"$@\"\n", binary().display())).unwrap();
    fs::set_permissions(&limited, fs::Permissions::from_mode(0o755)).unwrap();
    cluster.replace(node, &limited).await.unwrap();
    let (regular, keys) = (cluster.orders(node), cluster.keys_homed_in("us", 3).await);
    create_with_retries(&regular, order_request(&keys[0])).await.unwrap();

    cluster.kill(Postgres("us")).await.unwrap();
    let mut silent = Vec::new();
    for port in [cluster.address(node), cluster.peer_address("us"), cluster.layout().metrics_address(node)] {
        for index in 0..100 {
            silent.push(TcpStream::connect(port).await.unwrap());
            // It may have been closed already.
            let _ = silent.last_mut().unwrap().write_all(&b"PRI * HTTP"[..index % 2 * 10]).await;
        }
    }
    cluster.start(Postgres("us")).await.unwrap();
    create_with_retries(&regular, order_request(&keys[1])).await.unwrap();
    create(&cluster.orders(node), &keys[2]).await.expect("a new caller gets in");
    assert!(cluster.metric(node, "homeward_shed_connections_total").await > 200.0);
    assert!(!cluster.server_logs().contains("Too many open files"));
    let closed =
        tokio::spawn(join_all(silent.into_iter().map(async |mut it| drop(it.read_to_end(&mut Vec::new()).await))));
    eventually("all are closed", async || closed.is_finished()).await;

    let (_client, connection) = connect(cluster.address(Router("us"))).await;
    eventually("an old connection is closed", async || connection.is_finished()).await;
    connection.await.unwrap().expect("politely");
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_that_are_not_read_are_not_kept_and_a_request_may_be_compressed() {
    let cluster = TestCluster::new().await;
    let router = cluster.orders(Router("us"));
    let large = |bytes| CreateOrderRequest {
        metadata: [("note".into(), "x".repeat(bytes))].into(),
        ..order_request(&fresh_key())
    };
    for encoding in [Gzip, Deflate] {
        let mut compressing = router.clone().send_compressed(encoding);
        for _ in 0..2 {
            compressing.create_order(large(250_000)).await.unwrap();
        }
        let too_large = refusal(compressing.create_order(large(5_000_000)).await);
        assert_eq!(
            (too_large.reason(), &*too_large.message),
            (Reason::InvalidRequest, "request must be at most 256 KiB")
        );
    }

    let list = ListOrdersRequest { tenant_id: TENANT.into(), ..Default::default() };
    let frame = Bytes::from([&[0, 0, 0, 0, list.encoded_len() as u8], &list.encode_to_vec()[..]].concat());
    let (client, connection) = connect(cluster.address(Router("us"))).await;
    let mut answers = Vec::new();
    for _ in 0..100 {
        let request = http::Request::post("http://localhost/homeward.v1.OrderService/ListOrders");
        let request = request.header("content-type", "application/grpc").body(()).unwrap();
        let (answer, mut body) = client.clone().ready().await.unwrap().send_request(request, false).unwrap();
        body.send_data(frame.clone(), true).unwrap();
        answers.push(answer);
    }
    let answers = try_join_all(answers).await.unwrap();
    let pages = answers.iter().filter(|answer| !answer.headers().contains_key("grpc-status")).count();
    assert!((2..=12).contains(&pages), "{pages} pages of a megabyte were made, and none was read");
    assert_eq!(router.clone().list_orders(list).await.unwrap().into_inner().orders.len(), 4);
    eventually("the client that does not read is disconnected", async || connection.is_finished()).await;
}
